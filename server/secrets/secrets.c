#include "server/secrets/secrets.h"

#include "common/json.h"
#include "sandbox/egress/transform.h"

#include <ctype.h>
#include <stdio.h>

#define EDITS_PER_KEY_MAX 64
#define RANDOM_REFERENCE_DIGITS 48

struct secret_edit {
    struct secrets *secrets;
    enum record_change kind;
    struct secret *secret; /* a copy of its own */
    struct waiter step;    /* for the store, and then for the sandboxes */
    struct waiters waiters;
    LIST_ENTRY(secret_edit) link;
};

static void copy_secret(struct secret *to, const struct secret *from)
{
    *to = *from;
    json_incref(to->metadata);
    json_incref(to->sealed_value);
}

void secret_done(struct secret *secret)
{
    json_decref(take_pointer(&secret->metadata));
    json_decref(take_pointer(&secret->sealed_value));
}

static void secret_free(struct secret *secret)
{
    if (secret)
        secret_done(secret);
    free(secret);
}

int secret_read_name(const char *text, size_t size, char out[SECRET_NAME_BYTES], struct error *err)
{
    size_t length = 0;
    for (; length < MIN(size, SECRET_NAME_BYTES - 1); length++) {
        unsigned char c = (unsigned char)text[length];
        if (!isascii(c) || !(isalnum(c) || c == '-' || c == '_' || (c == '.' && length > 0)))
            break;
        out[length] = (char)tolower(c);
    }
    out[length] = '\0';
    if (size == 0 || length < size)
        return error_set(err, EINVAL,
                         "a secret's name must be up to %d letters, digits, '-', '_' or '.'",
                         SECRET_NAME_BYTES - 1);
    return 0;
}

static bool is_called(const struct secret *secret, const char *owner, const char *text)
{
    return streq(secret->owner, owner) &&
           (streq(secret->id, text) || strcasecmp(secret->name, text) == 0);
}

static struct secret *find(const struct secrets *secrets, const char *owner, const char *text)
{
    struct secret *secret;
    TAILQ_FOREACH (secret, &secrets->list, link)
        if (is_called(secret, owner, text))
            break;
    return secret;
}

const struct secret *secrets_find(const struct secrets *secrets, const char *owner,
                                  const char *text)
{
    return find(secrets, owner, text);
}

static const struct secret_edit *find_edit(const struct secrets *secrets, const char *owner,
                                           const char *text)
{
    const struct secret_edit *edit;
    LIST_FOREACH (edit, &secrets->edits, link)
        if (is_called(edit->secret, owner, text))
            break;
    return edit;
}

int secrets_resolve(const struct secrets *secrets, const char *owner, const char *reference,
                    char **out, struct error *err)
{
    const struct secret *secret;
    TAILQ_FOREACH (secret, &secrets->list, link)
        if (streq(secret->owner, owner) && streq(secret->reference, reference))
            break;
    if (secret)
        return vault_unseal(secrets->vault, owner, secret->id, secret->sealed_value, out, err) < 0
                   ? error_wrap(err, "the secret '%s'", secret->name)
                   : 0;
    if (skip_prefix(reference, RANDOM_REFERENCE_MARK))
        return error_set(err, ENOKEY, "no secret has its randomised placeholder");
    secret = find(secrets, owner, reference);
    if (secret && streq(secret->name, reference))
        return error_set(err, ENOKEY, "the secret '%s' resolves only by its randomised placeholder",
                         reference);
    return error_set(err, ENOKEY, "there is no secret named '%s'", reference);
}

/* Serials follow the clock, so a listing's cursor holds across a restart. */
static void append(struct secrets *secrets, struct secret *secret)
{
    const struct secret *last = TAILQ_LAST(&secrets->list, secret_list);
    secret->serial = MAX(last ? last->serial + 1 : 1,
                         (uint64_t)(MIN(MAX(secret->created_at, 0), UINT32_MAX) * 1e6));
    TAILQ_INSERT_TAIL(&secrets->list, secret, link);
}

static void on_applied(void *owner, const struct error *err)
{
    AUTO_FREE struct secret_edit *edit = owner;
    if (err && TAILQ_EMPTY(&edit->waiters))
        log_error("a secret could not be changed: %s", err->message);
    secret_free(edit->secret);
    waiters_finish(&edit->waiters, err);
}

/* Edits finish in the order in which they were written, so the list follows the table. */
static void on_recorded(void *owner, const struct error *err)
{
    struct secret_edit *edit = owner;
    struct secrets *secrets = edit->secrets;
    LIST_REMOVE(edit, link);
    if (err) {
        on_applied(edit, err);
        return;
    }
    const struct secret *changed = edit->secret;
    struct secret *old = find(secrets, changed->owner, changed->id);
    if (edit->kind == RECORD_PUT && old) {
        edit->secret->serial = old->serial;
        TAILQ_INSERT_BEFORE(old, edit->secret, link);
    } else if (edit->kind == RECORD_PUT) {
        append(secrets, edit->secret);
    }
    if (edit->kind == RECORD_PUT)
        edit->secret = NULL; /* the list owns it */
    if (old)
        TAILQ_REMOVE(&secrets->list, old, link);
    secret_free(old);
    edit->step.on_done = on_applied;
    secrets->on_change(secrets->context, changed->owner, &edit->step);
}

static json_t *make_row(const struct secret *secret)
{
    /* clang-format off */
    return json_pack("{ss ss ss ss sI sf sf sO sO}",
        "owner", secret->owner,
        "id", secret->id,
        "name", secret->name,
        "reference", secret->reference,
        "version", (json_int_t)secret->version,
        "created_at", secret->created_at,
        "updated_at", secret->updated_at,
        "metadata", secret->metadata,
        "sealed_value", secret->sealed_value);
    /* clang-format on */
}

static int start_edit(struct secrets *secrets, enum record_change kind, const struct secret *secret,
                      struct waiter *waiter, struct error *err)
{
    AUTO_FREE struct secret_edit *edit = malloc(sizeof *edit);
    AUTO_FREE struct secret *copy = malloc(sizeof *copy);
    if (!edit || !copy)
        return error_set(err, ENOMEM, "no memory for a secret");
    *edit = (struct secret_edit){ .secrets = secrets,
                                  .kind = kind,
                                  .step = { .on_done = on_recorded, .owner = edit } };
    if (store_change(secrets->store, RECORDS_OF_SECRETS, kind, make_row(secret), &edit->step, err) <
        0)
        return error_result(err);
    copy_secret(copy, secret);
    edit->secret = take_pointer(&copy);
    LIST_INSERT_HEAD(&secrets->edits, edit, link);
    TAILQ_INIT(&edit->waiters);
    waiters_add(&take_pointer(&edit)->waiters, waiter);
    return 0;
}

static size_t count_edits(const struct secrets *secrets, const char *owner, bool only_creations)
{
    size_t count = 0;
    const struct secret_edit *edit;
    LIST_FOREACH (edit, &secrets->edits, link)
        count += streq(edit->secret->owner, owner) &&
                 (!only_creations || (edit->kind == RECORD_PUT && edit->secret->version == 1));
    return count;
}

static int check_value(const char *value, struct error *err)
{
    size_t size = strlen(value);
    if (size == 0 || size > SECRET_VALUE_MAX_BYTES)
        return error_set(err, EINVAL, "value must have from 1 to %zu bytes",
                         SECRET_VALUE_MAX_BYTES);
    if (!transform_is_header_text(value, size))
        return error_set(err, EINVAL,
                         "value has a line break or another control character, which no header "
                         "can carry");
    return 0;
}

/* secret has its last state, or none, and gets the next. */
static int put_version(struct secrets *secrets, struct secret *secret,
                       const struct secret_request *request, struct waiter *waiter,
                       struct error *err)
{
    if (count_edits(secrets, secret->owner, false) >= EDITS_PER_KEY_MAX)
        return error_set(err, EAGAIN, "too many changes of this key's secrets are under way");
    json_decref(take_pointer(&secret->sealed_value));
    if (check_value(request->value, err) < 0 ||
        vault_seal(secrets->vault, secret->owner, secret->id, request->value, &secret->sealed_value,
                   err) < 0)
        return error_result(err);
    if (request->metadata || !secret->metadata) {
        json_decref(secret->metadata);
        secret->metadata = json_incref(request->metadata) ?: json_object();
    }
    secret->updated_at = ev_now(secrets->store->loop);
    secret->created_at = secret->version == 0 ? secret->updated_at : secret->created_at;
    secret->version++;
    return start_edit(secrets, RECORD_PUT, secret, waiter, err);
}

static int check_room(const struct secrets *secrets, const char *owner, struct error *err)
{
    size_t count = count_edits(secrets, owner, true);
    const struct secret *secret;
    TAILQ_FOREACH (secret, &secrets->list, link)
        count += streq(secret->owner, owner);
    return count < SECRETS_PER_KEY_MAX
               ? 0
               : error_set(err, EPERM, "this key is at its limit of %d secrets",
                           SECRETS_PER_KEY_MAX);
}

int secrets_create(struct secrets *secrets, const char *name, bool is_randomised,
                   const struct secret_request *request, struct secret *out, struct waiter *waiter,
                   struct error *err)
{
    *out = (struct secret){ .id = SECRET_ID_PREFIX, .reference = RANDOM_REFERENCE_MARK };
    snprintf(out->owner, sizeof out->owner, "%s", request->owner);
    if (secret_read_name(name, strlen(name), out->name, err) < 0)
        return error_result(err);
    if (skip_prefix(out->name, SECRET_ID_PREFIX) || skip_prefix(out->name, RANDOM_REFERENCE_MARK))
        return error_set(err, EINVAL,
                         "a secret's name cannot start with '" SECRET_ID_PREFIX
                         "' or '" RANDOM_REFERENCE_MARK "'");
    if (find(secrets, out->owner, out->name) || find_edit(secrets, out->owner, out->name))
        return error_set(err, EALREADY, "there is a secret named '%s' already", out->name);
    if (check_room(secrets, out->owner, err) < 0 ||
        secret_generate(strchr(out->id, '\0'), sizeof out->id - strlen(out->id), err) < 0 ||
        secret_generate(strchr(out->reference, '\0'), RANDOM_REFERENCE_DIGITS + 1, err) < 0)
        return error_result(err);
    if (!is_randomised)
        memcpy(out->reference, out->name, sizeof out->reference);
    return put_version(secrets, out, request, waiter, err);
}

static int check_not_deleted(const struct secret_edit *edit, struct error *err)
{
    return edit && edit->kind == RECORD_DELETE
               ? error_set(err, ENOENT, "The secret was not found: it is being deleted")
               : 0;
}

int secrets_update(struct secrets *secrets, const struct secret *secret,
                   const struct secret_request *request, struct secret *out, struct waiter *waiter,
                   struct error *err)
{
    const struct secret_edit *edit = find_edit(secrets, secret->owner, secret->id);
    if (check_not_deleted(edit, err) < 0)
        return error_result(err);
    copy_secret(out, edit ? edit->secret : secret);
    return put_version(secrets, out, request, waiter, err);
}

int secrets_delete(struct secrets *secrets, const struct secret *secret, struct waiter *waiter,
                   struct error *err)
{
    if (check_not_deleted(find_edit(secrets, secret->owner, secret->id), err) < 0)
        return error_result(err);
    return start_edit(secrets, RECORD_DELETE, secret, waiter, err);
}

void secrets_follow_keys(struct secrets *secrets, const struct keys *keys)
{
    const struct secret *secret;
    struct error err;
    TAILQ_FOREACH (secret, &secrets->list, link)
        if (!keys_find_hash(keys, secret->owner) && keys_were_revoked(keys, secret->owner) &&
            secrets_delete(secrets, secret, NULL, &err) < 0 && err.code != ENOENT)
            log_error("a revoked key's secret stays: %s", err.message);
}

static int load_row(struct secrets *secrets, const json_t *row, struct error *err)
{
    AUTO_FREE struct secret *secret = calloc(1, sizeof *secret);
    if (!secret)
        return error_errno(err, "load a secret");
    if (!RECORD_COPY_TEXT(row, "owner", secret->owner) ||
        !RECORD_COPY_TEXT(row, "id", secret->id) || !RECORD_COPY_TEXT(row, "name", secret->name) ||
        !RECORD_COPY_TEXT(row, "reference", secret->reference) ||
        json_get_unsigned(row, "version", &secret->version, err) < 0)
        return error_set(err, EIO, "its record is damaged");
    secret->created_at = json_number_value(json_get(row, "created_at"));
    secret->updated_at = json_number_value(json_get(row, "updated_at"));
    secret->metadata = json_incref(json_get(row, "metadata"));
    secret->sealed_value = json_incref(json_get(row, "sealed_value"));
    append(secrets, take_pointer(&secret));
    return 0;
}

static void warn_of_lost_key(const struct secrets *secrets)
{
    size_t count = 0;
    const struct secret *secret;
    TAILQ_FOREACH (secret, &secrets->list, link) {
        AUTO_FREE char *value = NULL;
        count += vault_unseal(secrets->vault, secret->owner, secret->id, secret->sealed_value,
                              &value, &(struct error){ 0 }) == -ENOKEY;
    }
    if (count > 0)
        log_warning("%zu stored secrets cannot be decrypted with " VAULT_FILE
                    ". Restore that file and restart the server, or give each its value again",
                    count);
}

int secrets_load(struct secrets *secrets, struct store *store, struct error *err)
{
    AUTO_JSON json_t *rows = NULL;
    secrets->store = store;
    if (records_read(store->db, RECORDS_OF_SECRETS, &rows, err) < 0)
        return error_result(err);
    size_t index;
    json_t *row;
    json_array_foreach (rows, index, row) {
        int result = load_row(secrets, row, err);
        if (result == -ENOMEM)
            return result;
        if (result < 0)
            log_warning("a stored secret is not offered: %s", err->message);
    }
    warn_of_lost_key(secrets);
    return 0;
}

void secrets_done(struct secrets *secrets)
{
    for (struct secret *next = TAILQ_FIRST(&secrets->list), *secret; (secret = next);) {
        next = TAILQ_NEXT(secret, link);
        secret_free(secret);
    }
    TAILQ_INIT(&secrets->list);
}

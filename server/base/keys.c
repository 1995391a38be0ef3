#include "server/base/keys.h"

#include "common/json.h"
#include "common/spelling.h"
#include "common/text_file.h"
#include "server/base/small_file.h"
#include "server/base/state_dir.h"

#include <ctype.h>
#include <stdio.h>
#include <sys/file.h>
#include <time.h>

#define KEYS_FILE "keys.json"
#define KEYS_PATH "data/" KEYS_FILE
#define KEYS_FORMAT 1
#define KEYS_MAX 1000
#define REVOKED_MAX 4000
#define KEYS_FILE_MAX_BYTES MIB
#define LOCK_ATTEMPTS 3000
#define LOCK_PAUSE_US 10000

int keys_check_name(const char *name, struct error *err)
{
    /* Names are stored and logged, so a key must not pass for one. */
    if (skip_prefix(name, KEY_PREFIX))
        return error_set(err, EINVAL, "expected a key's name, which never starts with " KEY_PREFIX);
    bool is_valid = isalnum((unsigned char)*name) && strlen(name) < KEY_NAME_BYTES;
    for (const char *c = name; is_valid && *c; c++)
        is_valid = isalnum((unsigned char)*c) || strchr("._@-", *c);
    if (!is_valid)
        return error_set(err, EINVAL,
                         "a key's name is 1 to %d letters, digits or ._@- and starts with a letter "
                         "or digit",
                         KEY_NAME_BYTES - 1);
    return 0;
}

static bool is_hash(const char *text)
{
    return strspn(text, "0123456789abcdef") == SECRET_HASH_BYTES - 1 &&
           !text[SECRET_HASH_BYTES - 1];
}

static int append_key(struct keys *keys, const char *name, const char *hash, struct key key,
                      struct error *err)
{
    if (keys_check_name(name, err) < 0)
        return error_result(err);
    if (keys_find_name(keys, name))
        return error_set(err, EEXIST, "there is already a key named '%s'", name);
    if (!is_hash(hash) || keys_find_hash(keys, hash))
        return error_set(err, EINVAL, "its hash is malformed, or another key's too");
    if (keys->count == KEYS_MAX)
        return error_set(err, ENOSPC, "there can be at most %d keys", KEYS_MAX);

    struct key *items = reallocarray(keys->items, keys->count + 1, sizeof *items);
    if (!items)
        return error_errno(err, "list the keys");
    snprintf(key.name, sizeof key.name, "%s", name);
    snprintf(key.hash, sizeof key.hash, "%s", hash);
    keys->items = items;
    items[keys->count++] = key;
    return 0;
}

static int decode_key(struct keys *keys, json_t *entry, struct error *err)
{
    const char *name, *hash;
    json_t *unused;
    struct key key = { 0 };
    if (json_unpack(entry, "{ss ss s?o s?o s?o !}", "name", &name, "sha256", &hash, "max_sandboxes",
                    &unused, "created_at", &unused, "admin", &unused) < 0)
        return error_set(err, EINVAL, "it lacks a name or a hash, or has an unknown member");
    if (json_get_unsigned(entry, "max_sandboxes", &key.max_sandboxes, err) < 0 ||
        json_get_unsigned(entry, "created_at", &key.created_at, err) < 0 ||
        json_get_bool(entry, "admin", &key.is_admin, err) < 0)
        return error_result(err);
    return append_key(keys, name, hash, key, err);
}

/* Errors never quote the text: someone may have pasted a key into it. */
static int decode(struct keys *keys, struct small_file *text, struct error *err)
{
    if (text_file_tidy(text->bytes, text->size, err) < 0)
        return error_result(err);
    json_error_t failure;
    AUTO_JSON json_t *file = json_loads(text->bytes, JSON_REJECT_DUPLICATES, &failure);
    if (!file)
        return error_set(err, EINVAL, "it is not valid JSON at line %d, column %d", failure.line,
                         failure.column);
    json_int_t format = json_integer_value(json_object_get(file, "format"));
    if (format > KEYS_FORMAT)
        return error_set(err, EINVAL, "its format %lld is from a newer Hutch", format);
    json_t *entries = json_object_get(file, "keys"), *entry;
    if (format != KEYS_FORMAT || !json_is_array(entries))
        return error_set(err, EINVAL,
                         "it is not a list of keys, which has \"format\": %d and an array \"keys\"",
                         KEYS_FORMAT);

    size_t index;
    json_array_foreach (entries, index, entry)
        if (decode_key(keys, entry, err) < 0)
            return error_wrap(err, "key %zu", index + 1);
    if (json_is_object(json_object_get(file, "revoked")))
        keys->revoked = json_incref(json_object_get(file, "revoked"));
    return 0;
}

int keys_load(struct keys *keys, int data_fd, struct error *err)
{
    keys_done(keys);
    keys->data_fd = data_fd;
    AUTO_CLOSE int fd = openat(data_fd, KEYS_FILE, SMALL_FILE_OPEN_FLAGS | O_NOFOLLOW);
    if (fd < 0 && errno == ELOOP)
        return error_set(err, ELOOP, KEYS_PATH ": it is a symbolic link");
    if (fd < 0)
        return errno == ENOENT ? 0 : error_errno(err, "open " KEYS_PATH);

    AUTO(small_file_done) struct small_file file = { 0 };
    if (small_file_read(&file, fd, KEYS_FILE_MAX_BYTES, err) < 0 || decode(keys, &file, err) < 0) {
        keys_done(keys);
        return error_wrap(err, KEYS_PATH);
    }
    keys->file_fd = take_fd(&fd);
    keys->file_status = file.status;
    return 0;
}

void keys_done(struct keys *keys)
{
    free(take_pointer(&keys->items));
    keys->count = 0;
    json_decref(take_pointer(&keys->revoked));
    close_fd(&keys->file_fd);
}

bool keys_are_current(const struct keys *keys)
{
    const struct stat *then = &keys->file_status;
    struct stat now;
    return keys->file_fd >= 0 &&
           fstatat(keys->data_fd, KEYS_FILE, &now, AT_SYMLINK_NOFOLLOW) == 0 &&
           now.st_ino == then->st_ino && now.st_size == then->st_size &&
           now.st_ctim.tv_sec == then->st_ctim.tv_sec &&
           now.st_ctim.tv_nsec == then->st_ctim.tv_nsec;
}

const struct key *keys_find(const struct keys *keys, const char *presented)
{
    if (!presented)
        return NULL;
    char hash[SECRET_HASH_BYTES];
    secret_hash(presented, hash);
    return keys_find_hash(keys, hash);
}

const struct key *keys_find_hash(const struct keys *keys, const char *hash)
{
    const struct key *found = NULL;
    for (size_t i = 0; i < keys->count; i++)
        if (secret_matches(hash, keys->items[i].hash))
            found = &keys->items[i];
    return found;
}

const struct key *keys_find_name(const struct keys *keys, const char *name)
{
    for (size_t i = 0; i < keys->count; i++)
        if (streq(keys->items[i].name, name))
            return &keys->items[i];
    return NULL;
}

bool keys_were_revoked(const struct keys *keys, const char *hash)
{
    return json_object_get(keys->revoked, hash);
}

static int note_revoked(struct keys *keys, const char *hash, struct error *err)
{
    keys->revoked = keys->revoked ?: json_object();
    if (json_object_set_new(keys->revoked, hash, json_integer(time(NULL))) < 0)
        return error_set(err, ENOMEM, "no memory to revoke a key");
    if (json_object_size(keys->revoked) > REVOKED_MAX)
        json_object_del(keys->revoked, json_object_iter_key(json_object_iter(keys->revoked)));
    return 0;
}

/* Only an administrator has "admin", so that without one older releases still read the file. */
static int encode(const struct keys *keys, json_t *revoked, struct buffer *out, struct error *err)
{
    json_t *entries = json_array();
    int failed = 0;
    for (const struct key *key = keys->items; key < keys->items + keys->count; key++)
        failed |= json_array_append_new(
            entries,
            json_pack("{ss ss sI sI so*}", "name", key->name, "sha256", key->hash, "max_sandboxes",
                      (json_int_t)key->max_sandboxes, "created_at", (json_int_t)key->created_at,
                      "admin", key->is_admin ? json_true() : NULL));

    AUTO_JSON json_t *file =
        json_pack("{si so sO*}", "format", KEYS_FORMAT, "keys", entries, "revoked", revoked);
    if (failed || json_append(out, file) < 0)
        return error_set(err, ENOMEM, "no memory to write the keys");
    return 0;
}

int keys_encode(const struct keys *keys, struct buffer *out, struct error *err)
{
    return encode(keys, NULL, out, err);
}

static int save(const struct keys *keys, struct error *err)
{
    AUTO_BUFFER struct buffer text = { 0 };
    /* A key that is back must not count as revoked if it later goes missing. */
    for (size_t i = 0; i < keys->count; i++)
        json_object_del(keys->revoked, keys->items[i].hash);
    if (encode(keys, keys->revoked, &text, err) < 0)
        return error_result(err);
    return state_dir_replace_file(keys->data_fd, KEYS_FILE, buffer_data(&text), buffer_size(&text),
                                  err);
}

/* Returns a descriptor that holds the lock until it is closed. */
static int lock(int data_fd, struct error *err)
{
    AUTO_CLOSE int fd = openat(data_fd, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    for (int attempt = 0; fd < 0 || flock(fd, LOCK_EX | LOCK_NB) < 0; attempt++) {
        if (errno != EWOULDBLOCK)
            return error_errno(err, "lock data/");
        if (attempt == LOCK_ATTEMPTS)
            return error_set(err, EBUSY, "another process keeps data/ locked");
        usleep(LOCK_PAUSE_US);
    }
    return take_fd(&fd);
}

static int lock_and_load(struct keys *keys, struct error *err)
{
    AUTO_CLOSE int fd = lock(keys->data_fd, err);
    return fd < 0 || keys_load(keys, keys->data_fd, err) < 0 ? error_result(err) : take_fd(&fd);
}

int keys_import(struct keys *keys, const char *path, struct error *err)
{
    AUTO(small_file_done) struct small_file file = { 0 };
    if (small_file_load(&file, path, KEYS_FILE_MAX_BYTES, err) < 0)
        return error_result(err);
    keys_done(keys);
    if (decode(keys, &file, err) < 0)
        return error_wrap(err, "%s", path);
    AUTO_CLOSE int lock_fd = lock(keys->data_fd, err);
    if (lock_fd < 0)
        return error_result(err);

    AUTO(keys_done) struct keys old = KEYS_EMPTY;
    keys_load(&old, keys->data_fd, &(struct error){ 0 }); /* a damaged file revokes nothing */
    json_decref(keys->revoked);
    keys->revoked = take_pointer(&old.revoked);
    for (size_t i = 0; i < old.count; i++)
        if (!keys_find_hash(keys, old.items[i].hash) &&
            note_revoked(keys, old.items[i].hash, err) < 0)
            return error_result(err);
    return save(keys, err);
}

int keys_add(struct keys *keys, const char *name, struct key rights, char secret[KEY_SECRET_BYTES],
             struct error *err)
{
    AUTO_CLOSE int lock_fd = lock_and_load(keys, err);
    if (lock_fd < 0 ||
        secret_generate(stpcpy(secret, KEY_PREFIX), KEY_SECRET_BYTES - strlen(KEY_PREFIX), err) < 0)
        return error_result(err);
    char hash[SECRET_HASH_BYTES];
    secret_hash(secret, hash);
    rights.created_at = (uint32_t)time(NULL);
    return append_key(keys, name, hash, rights, err) < 0 ? error_result(err) : save(keys, err);
}

static int no_such_key(const struct keys *keys, const char *name, struct error *err)
{
    struct spelling spelling = { .typed = name };
    for (size_t i = 0; i < keys->count; i++)
        spelling_offer(&spelling, keys->items[i].name);
    if (!spelling.nearest)
        return error_set(err, ENOENT, "there are no keys");
    return error_set(err, ENOENT, "there is no key named '%s'; the nearest is '%s'", name,
                     spelling.nearest);
}

int keys_revoke(struct keys *keys, const char *name, struct error *err)
{
    AUTO_CLOSE int lock_fd = lock_and_load(keys, err);
    if (lock_fd < 0)
        return error_result(err);
    const struct key *key = keys_find_name(keys, name) ?: keys_find_hash(keys, name);
    if (!key && !is_hash(name))
        return no_such_key(keys, name, err);
    if (note_revoked(keys, key ? key->hash : name, err) < 0)
        return error_result(err);
    size_t kept = 0;
    for (size_t i = 0; i < keys->count; i++)
        if (&keys->items[i] != key)
            keys->items[kept++] = keys->items[i];
    keys->count = kept;
    return save(keys, err);
}

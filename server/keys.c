#include "server/keys.h"

#include "common/json.h"
#include "server/state_dir.h"

#include <fcntl.h>
#include <stdio.h>

#define KEYS_FILE "keys.json"
#define KEYS_FORMAT 1

static int append_key(struct keys *keys, const char *name, const char *hash, struct error *err)
{
    if (strlen(name) >= KEY_NAME_BYTES || strlen(hash) != SECRET_HASH_BYTES - 1)
        return error_set(err, EINVAL, "a key's name or hash has the wrong length");
    struct key *items = reallocarray(keys->items, keys->count + 1, sizeof *items);
    if (!items)
        return error_errno(err, "list the keys");
    keys->items = items;
    struct key *key = &items[keys->count++];
    snprintf(key->name, sizeof key->name, "%s", name);
    snprintf(key->hash, sizeof key->hash, "%s", hash);
    return 0;
}

static int decode(struct keys *keys, json_t *file, struct error *err)
{
    json_int_t format = json_integer_value(json_object_get(file, "format"));
    if (format > KEYS_FORMAT)
        return error_set(err, EINVAL, "its format %lld is from a newer Hutch", format);
    json_t *entries = json_object_get(file, "keys"), *entry;
    if (format != KEYS_FORMAT || !json_is_array(entries))
        return error_set(err, EINVAL, "it is not a list of keys");

    size_t index;
    json_array_foreach (entries, index, entry) {
        const char *name, *hash;
        if (json_unpack(entry, "{ss ss}", "name", &name, "sha256", &hash) < 0)
            return error_set(err, EINVAL, "key %zu lacks a name or a hash", index + 1);
        if (append_key(keys, name, hash, err) < 0)
            return error_result(err);
    }
    return 0;
}

int keys_load(struct keys *keys, int data_fd, struct error *err)
{
    *keys = (struct keys){ .data_fd = data_fd };
    AUTO_CLOSE int fd = openat(data_fd, KEYS_FILE, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    if (fd < 0)
        return errno == ENOENT ? 0 : error_errno(err, "open data/" KEYS_FILE);

    json_error_t failure;
    AUTO_JSON json_t *file = json_loadfd(fd, JSON_REJECT_DUPLICATES, &failure);
    if (!file)
        return error_set(err, EINVAL, "data/" KEYS_FILE ", line %d: %s", failure.line,
                         failure.text);
    return decode(keys, file, err) < 0 ? error_wrap(err, "data/" KEYS_FILE) : 0;
}

void keys_done(struct keys *keys)
{
    free(take_pointer(&keys->items));
    keys->count = 0;
}

const struct key *keys_find(const struct keys *keys, const char *presented)
{
    if (!presented)
        return NULL;
    char hash[SECRET_HASH_BYTES];
    secret_hash(presented, hash);
    const struct key *found = NULL;
    for (size_t i = 0; i < keys->count; i++)
        if (secret_matches(hash, keys->items[i].hash))
            found = &keys->items[i];
    return found;
}

bool keys_has_name(const struct keys *keys, const char *name)
{
    for (size_t i = 0; i < keys->count; i++)
        if (streq(keys->items[i].name, name))
            return true;
    return false;
}

static int save(const struct keys *keys, struct error *err)
{
    json_t *entries = json_array();
    int failed = 0;
    for (const struct key *key = keys->items; key < keys->items + keys->count; key++)
        failed |= json_array_append_new(
            entries, json_pack("{ss ss}", "name", key->name, "sha256", key->hash));

    AUTO_JSON json_t *file = json_pack("{si so}", "format", KEYS_FORMAT, "keys", entries);
    AUTO_BUFFER struct buffer text = { 0 };
    if (failed || json_append(&text, file) < 0)
        return error_set(err, ENOMEM, "no memory to save the keys");
    return state_dir_replace_file(keys->data_fd, KEYS_FILE, buffer_data(&text), buffer_size(&text),
                                  err);
}

int keys_add(struct keys *keys, const char *name, char secret[KEY_SECRET_BYTES], struct error *err)
{
    char hash[SECRET_HASH_BYTES];
    if (secret_generate(stpcpy(secret, KEY_PREFIX), KEY_SECRET_BYTES - strlen(KEY_PREFIX), err) < 0)
        return error_result(err);
    secret_hash(secret, hash);
    return append_key(keys, name, hash, err) < 0 ? error_result(err) : save(keys, err);
}

/*
 * A sealed value is the base64 of a random salt, the AES-256-GCM ciphertext and its tag. Each value
 * has a key of its own, derived from that salt, so no nonce can repeat however many are sealed.
 */
#include "server/secrets/vault.h"

#include "common/base64.h"
#include "common/json.h"
#include "server/base/small_file.h"
#include "server/base/state_dir.h"

#include <openssl/evp.h>
#include <openssl/hmac.h>
#include <openssl/rand.h>
#include <stdio.h>

#define SALT_BYTES 24
#define TAG_BYTES 16
#define NONCE_BYTES 12

int vault_improvise(struct vault *vault, struct error *err)
{
    vault->has_key = RAND_priv_bytes(vault->key, sizeof vault->key) > 0;
    return vault->has_key ? 0 : error_set(err, EIO, "there are no random numbers for a key");
}

static int load_key(struct vault *vault, int state_fd, struct error *err)
{
    AUTO_CLOSE int fd = openat(state_fd, VAULT_FILE, SMALL_FILE_OPEN_FLAGS);
    if (fd < 0 && errno == ENOENT)
        return vault_improvise(vault, err) < 0
                   ? error_result(err)
                   : state_dir_replace_file(state_fd, VAULT_FILE, vault->key, sizeof vault->key,
                                            err);
    if (fd < 0)
        return error_errno(err, "open " VAULT_FILE);
    AUTO(small_file_done) struct small_file file = { 0 };
    if (small_file_read(&file, fd, KIB, err) < 0)
        return error_wrap(err, VAULT_FILE);
    if (file.size != sizeof vault->key)
        return error_set(err, EIO, VAULT_FILE " is damaged, as it does not have %d bytes",
                         VAULT_KEY_BYTES);
    memcpy(vault->key, file.bytes, sizeof vault->key);
    return 0;
}

int vault_open(struct vault *vault, int state_fd, struct error *err)
{
    vault->has_key = load_key(vault, state_fd, &vault->fault) == 0;
    *err = vault->fault;
    return vault->has_key ? 0 : error_result(err);
}

void vault_done(struct vault *vault)
{
    explicit_bzero(vault, sizeof *vault);
}

static int derive(const struct vault *vault, const char *purpose, const void *data, size_t size,
                  unsigned char out[SECRET_DIGEST_BYTES], struct error *err)
{
    if (!vault->has_key)
        return error_set(err, EIO, "the server has no key for secrets: %.500s",
                         vault->fault.message);
    unsigned char key[SECRET_DIGEST_BYTES];
    bool is_derived = HMAC(EVP_sha256(), vault->key, sizeof vault->key,
                           (const unsigned char *)purpose, strlen(purpose), key, NULL) &&
                      HMAC(EVP_sha256(), key, sizeof key, data, size, out, NULL);
    explicit_bzero(key, sizeof key);
    return is_derived ? 0 : error_set(err, ENOMEM, "no memory to derive a key");
}

int vault_derive(const struct vault *vault, const char *purpose, const char *text,
                 char out[SECRET_HASH_BYTES], struct error *err)
{
    unsigned char digest[SECRET_DIGEST_BYTES];
    if (derive(vault, purpose, text, strlen(text), digest, err) < 0)
        return error_result(err);
    secret_format_hash(digest, out);
    return 0;
}

static bool bind_to(EVP_CIPHER_CTX *cipher, const char *text)
{
    int count;
    return EVP_CipherUpdate(cipher, NULL, &count, (const unsigned char *)text,
                            (int)strlen(text) + 1);
}

/* In place. box is the salt, size bytes of text, and the tag. */
static int apply_cipher(const struct vault *vault, const char *owner, const char *id, bool seals,
                        unsigned char *box, size_t size, struct error *err)
{
    static const unsigned char nonce[NONCE_BYTES];
    unsigned char key[SECRET_DIGEST_BYTES], *text = box + SALT_BYTES, *tag = text + size;
    if (derive(vault, "sealing", box, SALT_BYTES, key, err) < 0)
        return error_result(err);
    int count;
    EVP_CIPHER_CTX *cipher = EVP_CIPHER_CTX_new();
    bool is_done =
        cipher && EVP_CipherInit_ex(cipher, EVP_aes_256_gcm(), NULL, key, nonce, seals) &&
        bind_to(cipher, owner) && bind_to(cipher, id) &&
        EVP_CipherUpdate(cipher, text, &count, text, (int)size) &&
        (seals || EVP_CIPHER_CTX_ctrl(cipher, EVP_CTRL_AEAD_SET_TAG, TAG_BYTES, tag) > 0) &&
        EVP_CipherFinal_ex(cipher, tag, &count) &&
        (!seals || EVP_CIPHER_CTX_ctrl(cipher, EVP_CTRL_AEAD_GET_TAG, TAG_BYTES, tag) > 0);
    EVP_CIPHER_CTX_free(cipher);
    explicit_bzero(key, sizeof key);
    if (is_done)
        return 0;
    return seals ? error_set(err, EIO, "cannot encrypt the value")
                 : error_set(err, ENOKEY, "it cannot be decrypted with the server's " VAULT_FILE);
}

int vault_seal(const struct vault *vault, const char *owner, const char *id, const char *text,
               json_t **out, struct error *err)
{
    size_t size = strlen(text);
    AUTO_BUFFER struct buffer encoded = { 0 };
    AUTO_FREE unsigned char *box = malloc(SALT_BYTES + size + TAG_BYTES);
    if (!box || RAND_bytes(box, SALT_BYTES) <= 0)
        return error_set(err, ENOMEM, "no memory to encrypt the value");
    memcpy(box + SALT_BYTES, text, size + 1);
    if (apply_cipher(vault, owner, id, true, box, size, err) < 0)
        return error_result(err);
    if (base64_encode(&encoded, box, SALT_BYTES + size + TAG_BYTES) < 0 ||
        !(*out = json_stringn(buffer_data(&encoded), buffer_size(&encoded))))
        return error_set(err, ENOMEM, "no memory to encrypt the value");
    return 0;
}

int vault_unseal(const struct vault *vault, const char *owner, const char *id, const json_t *sealed,
                 char **out, struct error *err)
{
    const char *text = json_plain_text(sealed) ?: "";
    AUTO_BUFFER struct buffer box = { 0 };
    int result = base64_decode(&box, text, strlen(text));
    if (result == -ENOMEM)
        return error_set(err, ENOMEM, "no memory to decrypt the value");
    if (result < 0 || buffer_size(&box) < SALT_BYTES + TAG_BYTES)
        return error_set(err, ENOKEY, "its record is damaged");
    size_t size = buffer_size(&box) - SALT_BYTES - TAG_BYTES;
    if (apply_cipher(vault, owner, id, false, (unsigned char *)box.memory, size, err) < 0)
        return error_result(err);
    *out = strndup(box.memory + SALT_BYTES, size);
    explicit_bzero(box.memory, buffer_size(&box));
    return *out ? 0 : error_set(err, ENOMEM, "no memory to decrypt the value");
}

#include "server/store/records.h"

#include "common/json.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>

#define FILE_NAME "store.db"
#define APPLICATION_ID 0x48757463 /* "Hutc" */
#define JOURNAL_RESERVE_BYTES MIB /* more than the largest row */
#define BUSY_TIMEOUT_MS 1000      /* for an operator who is reading it */
#define AUTO_STATEMENT AUTO(finalize)

#define ARCHIVE_VALUES ":archive, :archive_bytes, :archive_checksum, :has_variables"

/* Step N makes format N + 1. A new store takes them all, so a step never changes once released. */
static const char *const format_steps[STORE_FORMAT_VERSION] = {
    "CREATE TABLE sandboxes ("
    " owner TEXT NOT NULL, id TEXT NOT NULL UNIQUE, template TEXT NOT NULL,"
    " template_id TEXT NOT NULL, envd_token TEXT NOT NULL, traffic_token TEXT NOT NULL,"
    " metadata JSON, network_rules JSON, lifecycle JSON NOT NULL,"
    " idempotency_key_sha256 TEXT NOT NULL, idempotency_body_sha256 TEXT NOT NULL,"
    " is_paused BOOLEAN NOT NULL, was_paused BOOLEAN NOT NULL, ran_on BOOLEAN NOT NULL,"
    " started_at REAL NOT NULL, ends_at REAL NOT NULL,"
    " archive TEXT NOT NULL UNIQUE, archive_bytes INTEGER NOT NULL,"
    " archive_sha256 TEXT NOT NULL, has_variables BOOLEAN NOT NULL, PRIMARY KEY (owner, id));"
    "CREATE TABLE snapshots ("
    " owner TEXT NOT NULL, id TEXT NOT NULL, template TEXT NOT NULL, sandbox_id TEXT NOT NULL,"
    " is_named BOOLEAN NOT NULL, created_at REAL NOT NULL, not_carried JSON NOT NULL,"
    " archive TEXT NOT NULL UNIQUE, archive_bytes INTEGER NOT NULL,"
    " archive_sha256 TEXT NOT NULL, has_variables BOOLEAN NOT NULL, PRIMARY KEY (owner, id));",

    /* A sandbox may have a disk, and then needs no archive. */
    "ALTER TABLE sandboxes RENAME TO earlier;"
    "CREATE TABLE sandboxes ("
    " owner TEXT NOT NULL, id TEXT NOT NULL PRIMARY KEY, template TEXT NOT NULL,"
    " template_id TEXT NOT NULL, envd_token TEXT NOT NULL, traffic_token TEXT NOT NULL,"
    " metadata JSON, network_rules JSON, lifecycle JSON NOT NULL,"
    " idempotency_key_sha256 TEXT NOT NULL, idempotency_body_sha256 TEXT NOT NULL,"
    " is_paused BOOLEAN NOT NULL, was_paused BOOLEAN NOT NULL, ran_on BOOLEAN NOT NULL,"
    " started_at REAL NOT NULL, ends_at REAL NOT NULL,"
    " archive TEXT, archive_bytes INTEGER, archive_sha256 TEXT, has_variables BOOLEAN,"
    " not_carried JSON, disk TEXT, image TEXT, envs JSON, was_loaded BOOLEAN NOT NULL);"
    "CREATE UNIQUE INDEX sandboxes_by_archive ON sandboxes (archive) WHERE archive IS NOT NULL;"
    "INSERT INTO sandboxes"
    " SELECT *, json_extract(lifecycle, '$.not_carried'), NULL, NULL, NULL, 0 FROM earlier;"
    "UPDATE sandboxes SET lifecycle = json_remove(lifecycle, '$.not_carried');"
    "DROP TABLE earlier;"
    "ALTER TABLE snapshots ADD COLUMN image TEXT;",

    /* A checksum names its method. */
    "ALTER TABLE sandboxes RENAME COLUMN archive_sha256 TO archive_checksum;"
    "ALTER TABLE snapshots RENAME COLUMN archive_sha256 TO archive_checksum;"
    "UPDATE sandboxes SET archive_checksum = 'sha256:' || archive_checksum;"
    "UPDATE snapshots SET archive_checksum = 'sha256:' || archive_checksum;",

    /* Keys have templates, volumes and secrets of their own. */
    "CREATE TABLE layers (owner TEXT NOT NULL, id TEXT NOT NULL PRIMARY KEY, below TEXT, image "
    "TEXT);"
    "CREATE TABLE secrets ("
    " owner TEXT NOT NULL, id TEXT NOT NULL PRIMARY KEY, name TEXT NOT NULL,"
    " reference TEXT NOT NULL, version INTEGER NOT NULL, created_at REAL NOT NULL,"
    " updated_at REAL NOT NULL, metadata JSON NOT NULL, sealed_value TEXT NOT NULL);"
    "ALTER TABLE sandboxes ADD COLUMN layer TEXT;"
    "ALTER TABLE snapshots ADD COLUMN layer TEXT;"
    "ALTER TABLE sandboxes ADD COLUMN ports JSON;"
    "CREATE TABLE volumes ("
    " owner TEXT NOT NULL, id TEXT NOT NULL PRIMARY KEY, name TEXT NOT NULL, token TEXT NOT NULL,"
    " disk TEXT NOT NULL, size_mb INTEGER NOT NULL);"
    "ALTER TABLE sandboxes ADD COLUMN volume_mounts JSON;"
    "ALTER TABLE sandboxes ADD COLUMN profile JSON;"
    "ALTER TABLE snapshots ADD COLUMN profile JSON;"
    "CREATE TABLE templates ("
    " owner TEXT NOT NULL, id TEXT NOT NULL PRIMARY KEY, name TEXT NOT NULL,"
    " created_at REAL NOT NULL, updated_at REAL NOT NULL, build_count INTEGER NOT NULL,"
    " tags JSON NOT NULL);"
    "CREATE TABLE builds ("
    " owner TEXT NOT NULL, id TEXT NOT NULL PRIMARY KEY, template_id TEXT NOT NULL,"
    " status TEXT NOT NULL, created_at REAL NOT NULL, updated_at REAL NOT NULL,"
    " cpu_count INTEGER NOT NULL, memory_mb INTEGER NOT NULL, log JSON NOT NULL, reason JSON,"
    " template TEXT NOT NULL, layer TEXT, profile JSON, steps JSON);",

    /* What each key has used. */
    "CREATE TABLE usage ("
    " owner TEXT NOT NULL PRIMARY KEY, since REAL NOT NULL, storage_counted_at REAL NOT NULL,"
    " sandboxes_created INTEGER NOT NULL, sandbox_seconds REAL NOT NULL,"
    " cpu_seconds REAL NOT NULL, memory_byte_seconds REAL NOT NULL,"
    " storage_byte_seconds REAL NOT NULL, network_sent_bytes INTEGER NOT NULL,"
    " network_received_bytes INTEGER NOT NULL, api_sent_bytes INTEGER NOT NULL,"
    " api_received_bytes INTEGER NOT NULL);",
};

static const struct {
    const char *select, *changes[2];
} statements[] = {
    [RECORDS_OF_SANDBOXES] = {
        "SELECT * FROM sandboxes ORDER BY started_at",
        { [RECORD_PUT] = "REPLACE INTO sandboxes VALUES (:owner, :id, :template, :template_id,"
                         " :envd_token, :traffic_token, :metadata, :network_rules, :lifecycle,"
                         " :idempotency_key_sha256, :idempotency_body_sha256,"
                         " :is_paused, :was_paused, :ran_on, :started_at, :ends_at,"
                         " " ARCHIVE_VALUES ", :not_carried, :disk, :image, :envs, :was_loaded,"
                         " :layer, :ports, :volume_mounts, :profile)",
          [RECORD_DELETE] = "DELETE FROM sandboxes WHERE owner = :owner AND id = :id" },
    },
    [RECORDS_OF_SECRETS] = {
        "SELECT * FROM secrets ORDER BY created_at",
        { [RECORD_PUT] = "REPLACE INTO secrets VALUES (:owner, :id, :name, :reference, :version,"
                         " :created_at, :updated_at, :metadata, :sealed_value)",
          [RECORD_DELETE] = "DELETE FROM secrets WHERE owner = :owner AND id = :id" },
    },
    [RECORDS_OF_SNAPSHOTS] = {
        "SELECT * FROM snapshots ORDER BY rowid",
        { [RECORD_PUT] = "REPLACE INTO snapshots VALUES (:owner, :id, :template, :sandbox_id,"
                         " :is_named, :created_at, :not_carried, " ARCHIVE_VALUES ", :image,"
                         " :layer, :profile)",
          [RECORD_DELETE] = "DELETE FROM snapshots WHERE owner = :owner AND id = :id" },
    },
    [RECORDS_OF_TEMPLATES] = {
        "SELECT * FROM templates ORDER BY created_at",
        { [RECORD_PUT] = "REPLACE INTO templates VALUES (:owner, :id, :name, :created_at,"
                         " :updated_at, :build_count, :tags)",
          [RECORD_DELETE] = "DELETE FROM templates WHERE owner = :owner AND id = :id" },
    },
    [RECORDS_OF_BUILDS] = {
        "SELECT * FROM builds ORDER BY created_at",
        { [RECORD_PUT] = "REPLACE INTO builds VALUES (:owner, :id, :template_id, :status,"
                         " :created_at, :updated_at, :cpu_count, :memory_mb, :log, :reason,"
                         " :template, :layer, :profile, :steps)",
          [RECORD_DELETE] = "DELETE FROM builds WHERE owner = :owner AND id = :id" },
    },
    [RECORDS_OF_USAGE] = {
        "SELECT * FROM usage",
        { [RECORD_PUT] = "REPLACE INTO usage VALUES (:owner, :since, :storage_counted_at,"
                         " :sandboxes_created, :sandbox_seconds, :cpu_seconds,"
                         " :memory_byte_seconds, :storage_byte_seconds, :network_sent_bytes,"
                         " :network_received_bytes, :api_sent_bytes, :api_received_bytes)",
          [RECORD_DELETE] = "DELETE FROM usage WHERE owner = :owner" },
    },
    [RECORDS_OF_LAYERS] = {
        "SELECT * FROM layers ORDER BY rowid",
        { [RECORD_PUT] = "INSERT INTO layers VALUES (:owner, :id, :below, :image)",
          [RECORD_DELETE] = "DELETE FROM layers WHERE owner = :owner AND id = :id" },
    },
    [RECORDS_OF_VOLUMES] = {
        "SELECT * FROM volumes ORDER BY rowid",
        { [RECORD_PUT] = "INSERT INTO volumes VALUES (:owner, :id, :name, :token, :disk, :size_mb)",
          [RECORD_DELETE] = "DELETE FROM volumes WHERE owner = :owner AND id = :id" },
    },
};

static void finalize(sqlite3_stmt **statement)
{
    sqlite3_finalize(*statement);
}

static int fail(sqlite3 *db, struct error *err)
{
    int cause = sqlite3_errcode(db) == SQLITE_IOERR ? sqlite3_system_errno(db) : 0;
    if (sqlite3_errcode(db) == SQLITE_FULL || cause == ENOSPC || cause == EDQUOT)
        return error_set(err, ENOSPC, "the disk of the server's state directory is full");
    return error_set(err, EIO, "data/" FILE_NAME ": %s", sqlite3_errmsg(db));
}

static int run(sqlite3 *db, const char *sql, struct error *err)
{
    return sqlite3_exec(db, sql, NULL, NULL, NULL) == SQLITE_OK ? 0 : fail(db, err);
}

static int read_number(sqlite3 *db, const char *sql, int *out, struct error *err)
{
    AUTO_STATEMENT sqlite3_stmt *statement = NULL;
    if (sqlite3_prepare_v2(db, sql, -1, &statement, NULL) != SQLITE_OK ||
        sqlite3_step(statement) != SQLITE_ROW)
        return fail(db, err);
    *out = sqlite3_column_int(statement, 0);
    return 0;
}

/* All or nothing: after a failure, closing the database rolls it back. */
static int upgrade(sqlite3 *db, int version, struct error *err)
{
    if (records_begin(db, err) < 0)
        return error_result(err);
    for (; version < STORE_FORMAT_VERSION; version++)
        if (run(db, format_steps[version], err) < 0)
            return error_result(err);
    char sql[128];
    snprintf(sql, sizeof sql, "PRAGMA application_id = %d; PRAGMA user_version = %d",
             APPLICATION_ID, STORE_FORMAT_VERSION);
    return run(db, sql, err) < 0 ? error_result(err) : records_commit(db, err);
}

static int check_format(sqlite3 *db, struct error *err)
{
    int application = 0, version = 0, tables = 0;
    if (read_number(db, "PRAGMA application_id", &application, err) < 0 ||
        read_number(db, "PRAGMA user_version", &version, err) < 0 ||
        read_number(db, "SELECT count(*) FROM sqlite_schema", &tables, err) < 0)
        return error_result(err);
    if (application == 0 && version == 0 && tables == 0)
        return upgrade(db, 0, err);
    if (application != APPLICATION_ID || version < 1)
        return error_set(err, EINVAL, "data/" FILE_NAME " is not a store of Hutch's");
    if (version > STORE_FORMAT_VERSION)
        return error_set(err, ENOTSUP,
                         "data/" FILE_NAME
                         " has format %d, and this release reads up to format %d. "
                         "Run the newer release that wrote it",
                         version, STORE_FORMAT_VERSION);
    if (version < STORE_FORMAT_VERSION && upgrade(db, version, err) < 0)
        return error_wrap(err, "the store stays in format %d", version);
    return 0;
}

static int keep_path(UNUSED sqlite3_vfs *vfs, const char *path, int capacity, char *out)
{
    snprintf(out, (size_t)capacity, "%s", path);
    return SQLITE_OK;
}

/* The server's account reaches data/ only by its descriptor, whose link SQLite would resolve. */
static const char *file_system_without_resolving(void)
{
    static sqlite3_vfs vfs;
    if (!vfs.zName) {
        vfs = *sqlite3_vfs_find(NULL);
        vfs.zName = "hutch";
        vfs.xFullPathname = keep_path;
        sqlite3_vfs_register(&vfs, false);
    }
    return vfs.zName;
}

/* SQLite would give a new file wider permissions. */
static int create_private(int data_fd, const char *name)
{
    return openat(data_fd, name, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);
}

/* A journal that persists, with its room set aside, lets a deletion succeed on a full disk. */
static int set_up_journal(sqlite3 *db, int data_fd, struct error *err)
{
    if (run(db, "PRAGMA journal_mode = PERSIST; PRAGMA synchronous = FULL", err) < 0)
        return error_result(err);
    AUTO_CLOSE int fd = create_private(data_fd, FILE_NAME "-journal");
    if (fd >= 0)
        fallocate(fd, 0, 0, JOURNAL_RESERVE_BYTES);
    return 0;
}

bool records_exist(int data_fd)
{
    struct stat status;
    return fstatat(data_fd, FILE_NAME, &status, 0) == 0 ? status.st_size > 0 : errno != ENOENT;
}

int records_connect(int data_fd, const char *name, sqlite3 **out, struct error *err)
{
    int fd = create_private(data_fd, name);
    if (fd < 0)
        return error_errno(err, "open data/%s", name);
    close(fd);

    char path[64];
    snprintf(path, sizeof path, "/proc/self/fd/%d/%s", data_fd, name);
    if (sqlite3_open_v2(path, out, SQLITE_OPEN_READWRITE, file_system_without_resolving()) !=
        SQLITE_OK)
        return error_set(err, EIO, "data/%s: %s", name, sqlite3_errmsg(*out));
    return 0;
}

int records_open(int data_fd, sqlite3 **out, struct error *err)
{
    sqlite3 *db = NULL;
    if (records_connect(data_fd, FILE_NAME, &db, err) < 0 || check_format(db, err) < 0 ||
        set_up_journal(db, data_fd, err) < 0) {
        sqlite3_close(db);
        return error_result(err);
    }
    sqlite3_busy_timeout(db, BUSY_TIMEOUT_MS);
    *out = db;
    return 0;
}

/* NULL if it is not what its column is declared to hold. */
static json_t *read_value(sqlite3_stmt *statement, int column)
{
    const char *type = sqlite3_column_decltype(statement, column) ?: "";
    if (sqlite3_column_type(statement, column) == SQLITE_NULL)
        return json_null();
    if (streq(type, "BOOLEAN"))
        return json_boolean(sqlite3_column_int(statement, column));
    if (streq(type, "INTEGER"))
        return json_integer(sqlite3_column_int64(statement, column));
    if (streq(type, "REAL"))
        return json_real(sqlite3_column_double(statement, column));
    const char *text = (const char *)sqlite3_column_text(statement, column);
    return streq(type, "JSON") ? json_loads(text, JSON_ALLOW_NUL, NULL) : json_string(text);
}

static int append_row(json_t *rows, sqlite3_stmt *statement, struct error *err)
{
    AUTO_JSON json_t *row = json_object();
    for (int column = 0; column < sqlite3_column_count(statement); column++) {
        const char *name = sqlite3_column_name(statement, column);
        if (json_object_set_new(row, name, read_value(statement, column)) < 0)
            return error_set(
                err, EIO, "data/" FILE_NAME ": the %s of the row %.200s cannot be read",
                name ?: "value", json_string_value(json_get(row, "id")) ?: "with no id");
    }
    return json_array_append(rows, row) < 0 ? error_set(err, ENOMEM, "no memory for a record") : 0;
}

int records_read(sqlite3 *db, enum record_table table, json_t **out, struct error *err)
{
    AUTO_JSON json_t *rows = json_array();
    AUTO_STATEMENT sqlite3_stmt *statement = NULL;
    if (sqlite3_prepare_v2(db, statements[table].select, -1, &statement, NULL) != SQLITE_OK)
        return fail(db, err);
    int result;
    while ((result = sqlite3_step(statement)) == SQLITE_ROW)
        if (append_row(rows, statement, err) < 0)
            return error_result(err);
    if (result != SQLITE_DONE)
        return fail(db, err);
    *out = take_pointer(&rows);
    return 0;
}

static int bind_value(sqlite3_stmt *statement, int index, const json_t *value)
{
    if (!value)
        return SQLITE_OK;
    if (json_is_boolean(value))
        return sqlite3_bind_int(statement, index, json_is_true(value));
    if (json_is_integer(value))
        return sqlite3_bind_int64(statement, index, json_integer_value(value));
    if (json_is_real(value))
        return sqlite3_bind_double(statement, index, json_real_value(value));
    if (json_is_string(value))
        return sqlite3_bind_text(statement, index, json_string_value(value), -1, SQLITE_STATIC);
    char *text = json_dumps(value, JSON_COMPACT);
    return text ? sqlite3_bind_text(statement, index, text, -1, free) : SQLITE_NOMEM;
}

int records_change(sqlite3 *db, enum record_table table, enum record_change change,
                   const json_t *row, struct error *err)
{
    AUTO_STATEMENT sqlite3_stmt *statement = NULL;
    if (sqlite3_prepare_v2(db, statements[table].changes[change], -1, &statement, NULL) !=
        SQLITE_OK)
        return fail(db, err);
    for (int index = 1; index <= sqlite3_bind_parameter_count(statement); index++) {
        const char *column = sqlite3_bind_parameter_name(statement, index) + strlen(":");
        if (bind_value(statement, index, json_get(row, column)) != SQLITE_OK)
            return error_set(err, ENOMEM, "no memory for a record");
    }
    return sqlite3_step(statement) == SQLITE_DONE ? 0 : fail(db, err);
}

int records_begin(sqlite3 *db, struct error *err)
{
    return run(db, "BEGIN IMMEDIATE", err);
}

int records_commit(sqlite3 *db, struct error *err)
{
    return run(db, "COMMIT", err);
}

void records_roll_back(sqlite3 *db)
{
    /* It fails if SQLite has done so itself. */
    sqlite3_exec(db, "ROLLBACK", NULL, NULL, NULL);
}

bool records_may_name_archive(sqlite3 *db, const char *name)
{
    static const char sql[] = "SELECT 1 FROM sandboxes WHERE archive = ?1 "
                              "UNION ALL SELECT 1 FROM snapshots WHERE archive = ?1";
    AUTO_STATEMENT sqlite3_stmt *statement = NULL;
    return sqlite3_prepare_v2(db, sql, -1, &statement, NULL) != SQLITE_OK ||
           sqlite3_bind_text(statement, 1, name, -1, SQLITE_STATIC) != SQLITE_OK ||
           sqlite3_step(statement) != SQLITE_DONE;
}

bool record_copy_text(const json_t *row, const char *column, char *out, size_t capacity)
{
    const char *text = json_plain_text(json_get(row, column));
    return text && *text && (size_t)snprintf(out, capacity, "%s", text) < capacity;
}

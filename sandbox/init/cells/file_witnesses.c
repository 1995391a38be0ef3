#include "sandbox/init/cells/file_witnesses.h"

#include "common/clock.h"

/* They stay in memory between cells, and save little where a walk has many files to stat anyway. */
#define RECORDS_MAX_BYTES (8 * KIB)

/* A record is a ctime, a path and a NUL. */
void file_witnesses_add(struct file_witnesses *witnesses, const char *path, struct timespec ctime)
{
    struct buffer *records = &witnesses->records;
    if (witnesses->are_dismissed || buffer_size(records) > RECORDS_MAX_BYTES ||
        buffer_append(records, &ctime, sizeof ctime) < 0 ||
        buffer_append(records, path, strlen(path) + 1) < 0)
        file_witnesses_dismiss(witnesses);
}

struct timespec file_witness_ctime(const char *path)
{
    struct stat status;
    return stat(path, &status) == 0 ? status.st_ctim : (struct timespec){ 0 };
}

void file_witnesses_dismiss(struct file_witnesses *witnesses)
{
    buffer_done(&witnesses->records);
    witnesses->are_dismissed = true;
}

bool file_witnesses_saw_no_change(const struct file_witnesses *witnesses)
{
    const char *records = buffer_data(&witnesses->records);
    size_t size = buffer_size(&witnesses->records);
    for (size_t at = 0; at < size;) {
        struct timespec ctime;
        memcpy(&ctime, records + at, sizeof ctime);
        const char *path = records + at + sizeof ctime;
        if (!file_times_are_equal(file_witness_ctime(path), ctime))
            return false;
        at += sizeof ctime + strlen(path) + 1;
    }
    return size > 0;
}

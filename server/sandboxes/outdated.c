#include "server/sandboxes/outdated.h"

#include "common/buffer.h"
#include "common/io.h"
#include "server/base/small_file.h"

#include <fcntl.h>
#include <stdio.h>

#define LOOK_SECONDS 2.0
#define OUTDATED_FILE "outdated"
#define DRAFT OUTDATED_FILE ".draft"

bool sandbox_is_outdated(const struct sandbox *sandbox)
{
    const struct registry *registry = sandbox->registry;
    size_t index = (size_t)(sandbox->record.settings - registry->templates->items);
    return sandbox->instance &&
           !streq(sandbox->instance->origin, registry->supply.host->views[index].origin);
}

/* It is not synced, as no sandbox that it names outlasts the machine. */
static bool write_file(int data_fd, const struct buffer *text)
{
    if (buffer_size(text) == 0)
        return unlinkat(data_fd, OUTDATED_FILE, 0) == 0 || errno == ENOENT;
    AUTO_CLOSE int fd = openat(data_fd, DRAFT, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    return fd >= 0 && write_all(fd, buffer_data(text), buffer_size(text)) == 0 &&
           renameat(data_fd, DRAFT, data_fd, OUTDATED_FILE) == 0;
}

/* None is ever added, so the same length is the same list. */
static void on_look(struct ev_loop *loop, ev_timer *timer, UNUSED int events)
{
    struct registry *registry = timer->data;
    AUTO_BUFFER struct buffer text = { 0 };
    const struct sandbox *sandbox;
    TAILQ_FOREACH (sandbox, &registry->sandboxes, link)
        if (sandbox_is_outdated(sandbox) &&
            (buffer_append(&text, sandbox->record.id, strlen(sandbox->record.id)) < 0 ||
             buffer_append(&text, "\n", 1) < 0))
            return;
    if (buffer_size(&text) != registry->outdated_bytes &&
        write_file(registry->store->data_fd, &text))
        registry->outdated_bytes = buffer_size(&text);
    if (registry->outdated_bytes == 0)
        ev_timer_stop(loop, timer);
}

void outdated_follow(struct registry *registry)
{
    registry->outdated_bytes = SIZE_MAX;
    ev_timer_init(&registry->outdated_look, on_look, 0, LOOK_SECONDS);
    registry->outdated_look.data = registry;
    ev_timer_again(registry->supply.loop, &registry->outdated_look);
    on_look(registry->supply.loop, &registry->outdated_look, 0);
}

void outdated_stop(struct registry *registry)
{
    ev_timer_stop(registry->supply.loop, &registry->outdated_look);
}

/* The server's account wrote it, and root may be reading. */
json_t *outdated_read(const char *state_dir)
{
    json_t *ids = json_array();
    AUTO_CLOSE int state_fd = open(state_dir, O_PATH | O_DIRECTORY | O_CLOEXEC);
    AUTO_CLOSE int fd = faccessat(state_fd, STATE_ENV_FILE, F_OK, 0) < 0
                            ? -1
                            : openat(state_fd, STATE_DATA_DIR "/" OUTDATED_FILE,
                                     SMALL_FILE_OPEN_FLAGS | O_NOFOLLOW);
    AUTO(small_file_done) struct small_file file = { 0 };
    if (fd < 0 || small_file_read(&file, fd, (size_t)IDENTITY_RANGE_MAX * SANDBOX_ID_BYTES,
                                  &(struct error){ 0 }) < 0)
        return ids;
    for (char *rest = file.bytes, *id; (id = strsep(&rest, "\n"));)
        if (*id && !id[strspn(id, "abcdefghijklmnopqrstuvwxyz0123456789")])
            json_array_append_new(ids, json_string(id));
    return ids;
}

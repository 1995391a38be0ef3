#include "sandbox/init/main.h"

#include "common/clock.h"
#include "common/packet.h"
#include "sandbox/confine/volume_roots.h"
#include "sandbox/files/fresh_files.h"
#include "sandbox/files/lookup.h"
#include "sandbox/init/core/archiver.h"
#include "sandbox/init/core/helper.h"
#include "sandbox/init/core/memory_watch.h"
#include "sandbox/init/core/rights.h"
#include "sandbox/init/core/size_service.h"
#include "sandbox/init/dispatch.h"

#include <fcntl.h>
#include <locale.h>

static struct process_role role_of(void *owner, pid_t pid)
{
    const struct services *services = owner;
    struct process_role role = contexts_role_of(&services->contexts, pid);
    role.is_archiver = archivers_include(&services->init, pid);
    role.is_helper = helpers_include(&services->init, pid);
    return role;
}

static bool awaits_standby(void *owner)
{
    const struct services *services = owner;
    return standbys_are_awaited(&services->contexts.kernels);
}

static bool is_busy(void *owner)
{
    const struct services *services = owner;
    return contexts_are_running(&services->contexts) || commands_are_running(&services->commands);
}

static void on_memory_kill(void *owner, pid_t victim)
{
    struct services *services = owner;
    if (victim != MEMORY_VICTIM_UNKNOWN)
        victim = sudo_service_trace(&services->sudo, victim);
    /* If an unnamed victim may be no cell's process, no cell is blamed for it. */
    bool is_of_command = victim == MEMORY_VICTIM_UNKNOWN
                             ? commands_are_running(&services->commands)
                             : commands_claim_memory_victim(&services->commands, victim);
    if (!is_of_command)
        contexts_report_memory_kill(&services->contexts, victim);
}

static void on_memory_look(void *owner, uint64_t charged_bytes)
{
    const struct services *services = owner;
    size_service_follow(services->init.size_service, charged_bytes);
}

static void keep_freezer(struct freezer_handles *handles, struct packet *packet)
{
    /* Each server that takes over gives them again. */
    for (size_t i = 0; i < FREEZER_FD_COUNT && !handles->are_given; i++)
        handles->fds[i] = take_fd(&packet->fds[i]);
    handles->are_given = true;
}

static void meet_demand(struct services *services, enum memory_demand demand)
{
    memory_watch_meet_demand(services->init.memory_watch, demand);
    if (demand == DEMAND_NO_COPIES)
        contexts_rest(&services->contexts);
}

static void set_ballast(struct services *services, enum ballast_extent extent)
{
    services->init.fills_volumes = extent != BALLAST_NOWHERE && volume_roots_count() > 0;
    if (services->init.fills_volumes)
        ballast_take_on_volumes(services->init.volume_ballasts);
    else
        ballast_release_on_volumes(services->init.volume_ballasts);
    if (extent != BALLAST_EVERYWHERE) {
        ballast_release(&services->init.ballast);
        return;
    }
    if (!services->init.ballast.is_held)
        contexts_tell_running(&services->contexts, BALLAST_NOTE);
    ballast_take(&services->init.ballast);
}

static void on_control(struct ev_loop *loop, ev_io *watcher, UNUSED int events)
{
    struct services *services = watcher->data;
    AUTO_PACKET struct packet packet = { 0 };
    int result = packet_receive(CONTROL_FD, FREEZER_FD_COUNT, &packet);
    if (result == 0 && packet.type == MESSAGE_OPEN_STREAM && packet.fd_count > 0)
        job_stream_open(&services->init, take_fd(&packet.fds[0]),
                        packet.fd_count > 1 ? take_fd(&packet.fds[1]) : -1, dispatch_request,
                        services);
    else if (result == 0 && packet.type == MESSAGE_FREEZER && packet.fd_count == FREEZER_FD_COUNT)
        keep_freezer(&services->saves.freezer_handles, &packet);
    else if (result == 0 && packet.type == MESSAGE_DEMAND && packet.size == 1)
        meet_demand(services, (uint8_t)*packet.payload);
    else if (result == 0 && packet.type == MESSAGE_BALLAST && packet.size == 1)
        set_ballast(services, (uint8_t)*packet.payload);
    else if (result != -ENOMEM)
        ev_break(loop, EVBREAK_ALL);
}

/*
 * The template may have chosen another, in which strerror() would read translations from the
 * sandbox's files and load the converter that they name.
 */
static int use_built_in_locale(struct error *err)
{
    locale_t locale = newlocale(LC_ALL_MASK, "C", NULL);
    return locale && uselocale(locale) ? 0 : error_errno(err, "choose init's locale");
}

/* These suit only our present image. A pulled one's own variables come with the sandbox's. */
static int suit_foreign_system(struct error *err)
{
    if (unsetenv("VIRTUAL_ENV") < 0 || unsetenv("MPLCONFIGDIR") < 0 ||
        setenv("PATH", SANDBOX_VENV_DIR "/bin:/usr/local/bin:/usr/bin:/bin", 1) < 0)
        return error_errno(err, "set a variable");
    return 0;
}

static int become_utility(struct init *init, struct error *err)
{
    if (lookup_set_root(volume_roots_get(0)) < 0)
        return error_errno(err, "enter the volume");
    init_report_ready(init);
    return 0;
}

int init_main(const struct sandbox_spec *spec, struct size_files *size_files, int trust_fd,
              const struct kernel_kinds *kinds, struct error *err)
{
    static const struct memory_watch_ops memory_ops = { is_busy, on_memory_kill, on_memory_look };
    if (use_built_in_locale(err) < 0 || rights_init(spec, err) < 0 ||
        (spec->has_foreign_system && suit_foreign_system(err) < 0))
        return error_result(err);
    /*
     * The default loop also reaps every orphan. poll, unlike epoll, keeps no state in the host
     * kernel that a fork would share.
     */
    struct ev_loop *loop = ev_default_loop(EVBACKEND_POLL | EVFLAG_SIGNALFD | EVFLAG_NOENV);
    if (!loop)
        return error_set(err, ENOMEM, "cannot create init's event loop");
    struct services services;
    struct init *init = &services.init;
    const struct process_roles roles = { role_of, awaits_standby, &services,
                                         kinds->template_file_bytes };
    services = (struct services){
        .init = { .loop = loop, .spec = spec, .roles = &roles, .trust.folder_fd = trust_fd },
        .commands = { .init = init,
                      .tails.all = TAILQ_HEAD_INITIALIZER(services.commands.tails.all) },
        .saves = { .contexts = &services.contexts,
                   .commands = &services.commands,
                   .receivers = &services.receivers,
                   .roles = &roles,
                   .queue = TAILQ_HEAD_INITIALIZER(services.saves.queue) },
    };

    if (!spec->limits.has_disk && fresh_files_list(&services.saves.fresh_files, err) < 0)
        return error_result(err);
    if ((init->programs_fd = open(SANDBOX_KERNEL_DIR, O_PATH | O_DIRECTORY | O_CLOEXEC)) < 0)
        return error_errno(err, "open " SANDBOX_KERNEL_DIR);
    if (spec->limits.has_disk)
        margin_take(&init->margin, spec->limits.disk_mb);
    init->fresh_at = file_clock_now();
    struct context *first;
    if (sudo_service_init(&services.sudo, init, err) < 0 ||
        contexts_init(&services.contexts, init, kinds, err) < 0 ||
        memory_watch_new(init, &roles, &memory_ops, &services, &init->memory_watch, err) < 0 ||
        size_service_new(init, &roles, size_files, &init->size_service, err) < 0 ||
        contexts_find_default(&services.contexts, kinds->items, &first, err) < 0 ||
        contexts_add_listed(&services.contexts, err) < 0 ||
        (spec->volumes.is_utility ? become_utility(init, err) : context_start_ahead(first, err)) <
            0)
        return error_result(err);

    ev_io control;
    ev_io_init(&control, on_control, CONTROL_FD, EV_READ);
    control.data = &services;
    ev_io_start(loop, &control);
    ev_run(loop, 0);
    return 0;
}

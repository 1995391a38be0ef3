#include "sandbox/init/core/rights.h"

#include <signal.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#define OVERSEER_CAPABILITIES (1U << CAP_KILL | 1U << CAP_SYS_PTRACE | 1U << CAP_DAC_OVERRIDE)

/* These mirror the process's credentials, of which there is only one set. */
static uint32_t permitted; /* 0 without root */
static struct rights present = { .account = &account_of_user };
static bool has_disk, is_utility;

static int set_effective(uint32_t capabilities)
{
    struct __user_cap_header_struct header = { .version = _LINUX_CAPABILITY_VERSION_3 };
    struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = {
        { .effective = capabilities & permitted, .permitted = permitted },
    };
    return (int)syscall(SYS_capset, &header, sets);
}

static int read_permitted(void)
{
    struct __user_cap_header_struct header = { .version = _LINUX_CAPABILITY_VERSION_3 };
    struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = { 0 };
    int result = (int)syscall(SYS_capget, &header, sets);
    permitted = sets[0].permitted;
    return result;
}

/* Raw system calls here and below, as the C library's would change every thread. */
static int set_groups(const struct account *account)
{
    return (int)syscall(SYS_setgroups, account->group_count, account->groups);
}

/* Linux resets it whenever an id changes. */
static int protect_init(void)
{
    return prctl(PR_SET_DUMPABLE, 0);
}

static bool have_same_ids(const struct account *a, const struct account *b)
{
    return a->uid == b->uid && a->gid == b->gid && a->group_count == b->group_count &&
           memcmp(a->groups, b->groups, a->group_count * sizeof *a->groups) == 0;
}

/* A change of the effective uid also changes the effective set, so the caller sets that next. */
static int set_effective_ids(const struct account *account)
{
    if (set_effective(1U << CAP_SETUID | 1U << CAP_SETGID) < 0 || set_groups(account) < 0 ||
        syscall(SYS_setresgid, -1, account->gid, -1) < 0 ||
        syscall(SYS_setresuid, -1, account->uid, -1) < 0)
        return -1;
    return protect_init();
}

static void set_or_exit(struct rights rights, bool sets_ids)
{
    if ((sets_ids && set_effective_ids(rights.account) < 0) ||
        set_effective(rights.capabilities) < 0)
        _exit(EXIT_FAILURE);
    present = rights;
}

static uint32_t capabilities_of(const struct account *account)
{
    bool is_root = account->uid == 0 || account == &account_of_root_in_share || is_utility;
    return is_root ? SANDBOX_ROOT_CAPABILITIES & permitted : 0;
}

static int refuse_without_root(const char *name, struct error *err)
{
    return error_set(
        err, EKEYREJECTED,
        "there is no user '%.100s': this sandbox has only '" SANDBOX_USER "', as %s", name,
        has_disk ? "root is turned off for its template" : "the server runs in the reduced mode");
}

int rights_init(const struct sandbox_spec *spec, struct error *err)
{
    has_disk = spec->limits.has_disk;
    is_utility = spec->volumes.is_utility;
    if (!spec->has_root)
        return 0;
    if (read_permitted() < 0 || set_groups(&account_of_user) < 0 ||
        setresgid(SANDBOX_UID, SANDBOX_UID, SANDBOX_UID) < 0 ||
        setresuid(SANDBOX_UID, SANDBOX_UID, 0) < 0 || set_effective(0) < 0 || protect_init() < 0)
        return error_errno(err, "take on the user's rights");
    return 0;
}

int rights_find_account(const char *name, struct account *out, struct error *err)
{
    if (permitted)
        return account_find(*name ? name : SANDBOX_USER, out, err);
    if (*name && !streq(name, SANDBOX_USER))
        return refuse_without_root(name, err);
    *out = account_of_user;
    return 0;
}

const struct account *rights_highest_account(void)
{
    return permitted ? &account_of_root : &account_of_user;
}

int rights_act_as(struct rights_scope *scope, const struct account *account, struct error *err)
{
    const struct rights wanted = { account, capabilities_of(account) };
    bool sets_ids = !have_same_ids(account, present.account);
    if (!sets_ids && wanted.capabilities == present.capabilities)
        return 0;
    if (!permitted)
        return refuse_without_root(account->name, err);
    if ((sets_ids && set_effective_ids(account) < 0) || set_effective(wanted.capabilities) < 0) {
        error_format_errno(err, "act as %s", account->name);
        set_or_exit(present, sets_ids);
        return error_result(err);
    }
    scope->outer = present;
    present = wanted;
    return 0;
}

void rights_oversee(struct rights_scope *scope)
{
    if (!permitted || present.capabilities == OVERSEER_CAPABILITIES)
        return;
    scope->outer = present;
    set_or_exit((struct rights){ present.account, OVERSEER_CAPABILITIES }, false);
}

void rights_restore(struct rights_scope *scope)
{
    if (!scope->outer.account)
        return;
    int saved = errno;
    set_or_exit(scope->outer, !have_same_ids(scope->outer.account, present.account));
    scope->outer.account = NULL;
    errno = saved;
}

int rights_kill(pid_t pid, int signal_number)
{
    AUTO_RIGHTS struct rights_scope scope = { 0 };
    rights_oversee(&scope);
    return kill(pid, signal_number);
}

int rights_become(const struct account *account, struct error *err)
{
    if (!permitted)
        return account->uid == SANDBOX_UID ? 0 : refuse_without_root(account->name, err);
    if (set_effective(permitted) < 0)
        return error_errno(err, "become %s", account->name);
    if (account->uid != 0 && privilege_clear_bounding_set(err) < 0)
        return error_result(err);
    if (set_groups(account) < 0 ||
        syscall(SYS_setresgid, account->gid, account->gid, account->gid) < 0 ||
        syscall(SYS_setresuid, account->uid, account->uid, account->uid) < 0 ||
        prctl(PR_SET_DUMPABLE, 0) < 0)
        return error_errno(err, "become %s", account->name);
    return privilege_keep_capabilities(capabilities_of(account), err);
}

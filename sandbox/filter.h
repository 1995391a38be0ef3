/* The system call filter: compiled once in the template, installed in every sandbox. */
#pragma once

#include "common/error.h"
#include "sandbox/spec.h"

#include <linux/filter.h>

/* The first allows, and fails the rest with ENOSYS. The others only ever take away. */
enum filter_program {
    FILTER_ALLOWED,
    FILTER_REFUSED,
    FILTER_SETID_MODES,      /* with a writable share */
    FILTER_UNCOUNTED_MEMORY, /* without a cgroup */
    FILTER_PROGRAM_COUNT,
};

struct filter {
    struct sock_fprog programs[FILTER_PROGRAM_COUNT];
};

int filter_init(struct filter *filter, struct error *err);
void filter_done(struct filter *filter);
/* Needs no_new_privs. */
int filter_install(const struct filter *filter, const struct sandbox_spec *spec, struct error *err);

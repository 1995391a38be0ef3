/* The system call filter: compiled once in the template, installed in every sandbox. */
#pragma once

#include "common/error.h"

#include <linux/filter.h>

struct filter {
    struct sock_fprog allowed; /* what is not listed fails with ENOSYS */
    struct sock_fprog refused; /* exceptions to that list, and errors that say more */
};

int filter_init(struct filter *filter, struct error *err);
void filter_done(struct filter *filter);
/* Needs no_new_privs. */
int filter_install(const struct filter *filter, struct error *err);

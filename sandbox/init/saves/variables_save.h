/* Saves a context's variables. That is done by a disposable copy of its interpreter. */
#pragma once

#include "sandbox/init/saves/transfer.h"

/* Takes over the copy, even when it fails. */
int variables_save(const struct transfer_plan *plan, struct standby *copy, struct transfer **out,
                   struct error *err);

/* Saves a context's variables. That is done by a disposable copy of its interpreter. */
#pragma once

#include "sandbox/init/saves/transfer.h"

bool variables_exist(const struct context *context);

int variables_save(const struct transfer_plan *plan, struct transfer **out, struct error *err);

/*
 * Renews the ctime of files that are mapped for writing, which keeps them in a cell's list of
 * files.
 *
 * On a disk, Linux renews it at the first write to a page of a mapping, but not at later ones. On a
 * tmpfs it need never do so. Only there is mmap diverted, since a signal can make a diverted call
 * fail.
 */
#pragma once

#include "sandbox/confine/spec.h"
#include "sandbox/init/core/memory_survey.h"

struct seccomp_notif;

/* Whether code can leave results on a tmpfs. */
bool mapped_files_need_diversion(const struct sandbox_spec *spec);
/* For a diverted mmap, before it goes on. Call it in an overseer's scope. */
void mapped_files_mark_one(const struct seccomp_notif *request);
/* All that the user's processes have mapped now. This reads each one's list of mappings. */
void mapped_files_mark_all(const struct process_roles *roles);

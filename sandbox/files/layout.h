/* The user and the folders that every sandbox has. */
#pragma once

#define SANDBOX_UID 1000
#define SANDBOX_ID_COUNT 65536U /* in the full mode */
#define SANDBOX_USER "user"
#define SANDBOX_HOME "/home/user"
#define SANDBOX_HOSTNAME "sandbox"
#define SANDBOX_DATA_DIR "/mnt/data" /* where models are used to leaving their results */
#define SANDBOX_HUTCH_DIR "/opt/hutch"
#define SANDBOX_KERNEL_DIR "/opt/hutch/kernel"
#define SANDBOX_RUNTIME_DIR "/opt/hutch/runtime"
#define SANDBOX_PACKAGES_DIR "/opt/hutch/template"
#define SANDBOX_APT_DIR "/opt/hutch/apt"     /* what points apt at the operator's mirror */
#define SANDBOX_TRUST_DIR "/opt/hutch/trust" /* see sandbox/init/core/trust.h */
#define SANDBOX_VENV_DIR "/opt/venv"
/* In a foreign system: our image, and what stands for SANDBOX_VENV_DIR. See own_program.h. */
#define SANDBOX_OWN_SYSTEM_DIR "/opt/hutch/system"
#define SANDBOX_FOREIGN_VENV_DIR "/opt/hutch-venv"
/* Where an OCI image is unpacked, to be the lowest layer of a stack. */
#define SANDBOX_PULLED_DIR "/.pulled"
/* Where changes to the system go when the image that they were made on cannot be used. */
#define SANDBOX_PREVIOUS_SYSTEM_DIR "/previous-system"
/* The folders that hold such changes. Everything else is the user's, whatever the image. */
#define SANDBOX_SYSTEM_FOLDERS "bin", "boot", "etc", "lib", "lib32", "lib64", "sbin", "usr", "var"
#define SANDBOX_PROFILES_DIR SANDBOX_HOME "/.ipython" /* made by the runtime's ipython command */

/* In the template's view alone. What is there reaches no sandbox under that name. */
#define VIEW_PRIVATE_DIR "/.view"
/* The empty folder on which each sandbox assembles its own root. */
#define VIEW_SCRATCH_DIR VIEW_PRIVATE_DIR "/scratch"
#define VIEW_IMAGE_DIR VIEW_PRIVATE_DIR "/image"
#define VIEW_SCRIPT VIEW_PRIVATE_DIR "/startup.py"

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)
add_library(hutch_sandbox STATIC ${sources})
target_link_libraries(hutch_sandbox PUBLIC hutch_common PkgConfig::libseccomp)

find_program(NODE_PROGRAM NAMES node nodejs REQUIRED)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/*)
set(console_dir ${CMAKE_BINARY_DIR}/lib/hutch/console)
add_custom_command(
  OUTPUT ${console_dir}/index.html
  DEPENDS ${sources} build.js package-lock.json tsconfig.json
  COMMAND ${NODE_PROGRAM} build.js ${console_dir}
  WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}
  COMMENT "Bundling the console"
  VERBATIM)
add_custom_target(hutch_console ALL DEPENDS ${console_dir}/index.html)

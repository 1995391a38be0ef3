find_program(NODE_PROGRAM NAMES node nodejs)
find_program(NPM_PROGRAM npm)
if(NODE_PROGRAM)
  execute_process(COMMAND ${NODE_PROGRAM} --print process.versions.node OUTPUT_VARIABLE node_version)
endif()
if(NOT NPM_PROGRAM OR NOT node_version VERSION_GREATER_EQUAL 18)
  message(FATAL_ERROR "The console needs Node 18 or later, and npm. To build without it, give -DHUTCH_CONSOLE=OFF")
endif()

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
install(DIRECTORY ${console_dir} DESTINATION lib/hutch COMPONENT server)

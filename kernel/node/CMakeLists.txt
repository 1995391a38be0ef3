set(kernel_dir ${CMAKE_BINARY_DIR}/lib/hutch/kernel)

# As with hutch-stand-in, no kind of build may add a sanitizer's libraries.
add_executable(hutch-node launcher.c ${PROJECT_SOURCE_DIR}/sandbox/files/own_program.c)
set_target_properties(hutch-node PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${kernel_dir})
get_source_file_property(definitions ${PROJECT_SOURCE_DIR}/sandbox/files/own_program.c
  DIRECTORY ${PROJECT_SOURCE_DIR}/sandbox COMPILE_DEFINITIONS)
target_compile_definitions(hutch-node PRIVATE ${definitions})
target_include_directories(hutch-node PRIVATE ${PROJECT_SOURCE_DIR})
target_compile_options(hutch-node PRIVATE -fno-sanitize=all)
target_link_libraries(hutch-node PRIVATE -fno-sanitize=all -static-pie)

file(GLOB scripts CONFIGURE_DEPENDS *.js)
set(stamp ${CMAKE_CURRENT_BINARY_DIR}/scripts.stamp)
add_custom_command(
  OUTPUT ${stamp}
  DEPENDS ${scripts}
  COMMAND ${CMAKE_COMMAND} -E rm -rf ${kernel_dir}/node
  COMMAND install -d -m 755 ${kernel_dir} ${kernel_dir}/node
  COMMAND install -m 644 ${scripts} ${kernel_dir}/node
  COMMAND ${CMAKE_COMMAND} -E touch ${stamp}
  COMMENT "Copying the JavaScript kernel"
  VERBATIM)
add_custom_target(hutch_node_scripts ALL DEPENDS ${stamp})

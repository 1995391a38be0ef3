file(GLOB sources CONFIGURE_DEPENDS confine/*.c files/*.c size/*.c)
add_library(hutch_sandbox STATIC ${sources})
target_link_libraries(hutch_sandbox PUBLIC hutch_common PkgConfig::libseccomp)
file(GLOB loader RELATIVE /usr/lib/${CMAKE_LIBRARY_ARCHITECTURE} /usr/lib/${CMAKE_LIBRARY_ARCHITECTURE}/ld-linux*.so.?)
set_source_files_properties(files/own_program.c PROPERTIES
  COMPILE_DEFINITIONS "LIBRARY_ARCHITECTURE=\"${CMAKE_LIBRARY_ARCHITECTURE}\";LOADER_NAME=\"${loader}\"")

file(GLOB sources CONFIGURE_DEPENDS sudo/*.c)
list(FILTER sources EXCLUDE REGEX "/(main|monitor)\\.c$")
add_library(hutch_sudo STATIC ${sources})
target_link_libraries(hutch_sudo PUBLIC hutch_common)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS init/*.c)
add_library(hutch_init STATIC ${sources})
target_link_libraries(hutch_init PUBLIC hutch_sandbox hutch_sudo)
set_source_files_properties(init/jupyter/replies.c PROPERTIES COMPILE_DEFINITIONS HUTCH_VERSION="${PROJECT_VERSION}")

file(GLOB sources CONFIGURE_DEPENDS egress/*.c)
list(REMOVE_ITEM sources ${CMAKE_CURRENT_SOURCE_DIR}/egress/main.c)
add_library(hutch_egress STATIC ${sources})
target_link_libraries(hutch_egress PUBLIC hutch_sandbox llhttp PkgConfig::libcares PkgConfig::libssl PkgConfig::libcrypto)

add_executable(hutch-egress egress/main.c)
set_target_properties(hutch-egress PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/lib/hutch)
target_link_libraries(hutch-egress PRIVATE hutch_egress)

file(GLOB sources CONFIGURE_DEPENDS keeper/*.c)
list(REMOVE_ITEM sources ${CMAKE_CURRENT_SOURCE_DIR}/keeper/main.c)
add_library(hutch_keeper STATIC ${sources})
target_link_libraries(hutch_keeper PUBLIC hutch_sandbox)

add_executable(hutch-keeper keeper/main.c)
set_target_properties(hutch-keeper PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/lib/hutch)
target_link_libraries(hutch-keeper PRIVATE hutch_keeper)
target_link_options(hutch-keeper PRIVATE LINKER:--as-needed)

# Sandboxes see this folder as /opt/hutch/kernel.
file(GLOB sources CONFIGURE_DEPENDS archive/*.c)
add_executable(hutch-archive ${sources})
set_target_properties(hutch-archive PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/lib/hutch/kernel)
# It may run as root in a system that code can rewrite, so it is static. The libraries are named by their files,
# since their targets would bring shared ones along.
foreach(name archive jansson z)
  find_library(STATIC_${name}_LIBRARY lib${name}.a REQUIRED)
endforeach()
add_dependencies(hutch-archive hutch_sandbox hutch_common)
target_link_libraries(hutch-archive PRIVATE $<TARGET_FILE:hutch_sandbox> $<TARGET_FILE:hutch_common>
  ${STATIC_archive_LIBRARY} ${STATIC_jansson_LIBRARY} ${STATIC_z_LIBRARY}
  ${NETTLE_LIBRARY} ${UNISTRING_LIBRARY} m)
# --gc-sections drops the formats that it does not use, and with them the need for their libraries.
target_link_options(hutch-archive PRIVATE LINKER:--gc-sections,--wrap=nl_langinfo,--wrap=iconv_open)
if(NOT HUTCH_SANITIZE AND NOT HUTCH_COVERAGE)
  # Among the libraries, so that it follows CMake's -pie; and not for the fault sweep's copy. The linker warns of any
  # function that would load a library after all.
  target_link_libraries(hutch-archive PRIVATE
    "$<$<STREQUAL:$<TARGET_PROPERTY:NAME>,hutch-archive>:-static-pie;-Wl,--fatal-warnings>")
endif()

# Static likewise, since a template's image may have any libraries or none.
file(GLOB sources CONFIGURE_DEPENDS step/*.c)
add_executable(hutch-step ${sources} archive/charset.c init/core/accounts.c)
set_target_properties(hutch-step PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/lib/hutch/kernel)
target_compile_definitions(hutch-step PRIVATE CHARSET_NAME="ASCII")
add_dependencies(hutch-step hutch_sandbox hutch_common)
target_link_libraries(hutch-step PRIVATE $<TARGET_FILE:hutch_sandbox> $<TARGET_FILE:hutch_common>
  ${STATIC_archive_LIBRARY} ${STATIC_jansson_LIBRARY} ${STATIC_z_LIBRARY} ${NETTLE_LIBRARY} ${UNISTRING_LIBRARY} m)
target_link_options(hutch-step PRIVATE LINKER:--gc-sections,--wrap=nl_langinfo,--wrap=iconv_open)
if(NOT HUTCH_SANITIZE AND NOT HUTCH_COVERAGE)
  target_link_libraries(hutch-step PRIVATE -static-pie -Wl,--fatal-warnings)
endif()

file(GLOB sources CONFIGURE_DEPENDS toolset/*.c)
add_executable(hutch-toolset ${sources})
set_target_properties(hutch-toolset PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/lib/hutch/kernel)
target_link_libraries(hutch-toolset PRIVATE hutch_sandbox)
configure_file(toolset/preview.py ${CMAKE_BINARY_DIR}/lib/hutch/kernel/preview.py COPYONLY NO_SOURCE_PERMISSIONS)

add_executable(sudo sudo/main.c)
target_compile_definitions(sudo PRIVATE HUTCH_VERSION="${PROJECT_VERSION}")
add_executable(hutch-monitor sudo/monitor.c)
foreach(program sudo hutch-monitor)
  set_target_properties(${program} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/lib/hutch/kernel)
  target_link_libraries(${program} PRIVATE hutch_sudo)
endforeach()

# It runs in systems that have no libraries of ours, so no kind of build may add a sanitizer's.
add_executable(hutch-stand-in pull/stand_in.c files/own_program.c)
set_target_properties(hutch-stand-in PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/lib/hutch/kernel)
target_include_directories(hutch-stand-in PRIVATE ${PROJECT_SOURCE_DIR})
target_compile_options(hutch-stand-in PRIVATE -fno-sanitize=all)
target_link_libraries(hutch-stand-in PRIVATE -fno-sanitize=all -static-pie)
configure_file(pull/pull.py ${CMAKE_BINARY_DIR}/lib/hutch/kernel/pull COPYONLY
  FILE_PERMISSIONS OWNER_READ OWNER_WRITE OWNER_EXECUTE GROUP_READ GROUP_EXECUTE WORLD_READ WORLD_EXECUTE)

configure_file(apt/apt.conf ${CMAKE_BINARY_DIR}/lib/hutch/kernel/apt.conf COPYONLY NO_SOURCE_PERMISSIONS)
configure_file(apt/apt.sh ${CMAKE_BINARY_DIR}/lib/hutch/kernel/apt COPYONLY
  FILE_PERMISSIONS OWNER_READ OWNER_WRITE OWNER_EXECUTE GROUP_READ GROUP_EXECUTE WORLD_READ WORLD_EXECUTE)

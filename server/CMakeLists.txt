file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)
list(REMOVE_ITEM sources ${CMAKE_CURRENT_SOURCE_DIR}/main.c ${CMAKE_CURRENT_SOURCE_DIR}/supervisor/main.c)
add_library(hutch_server STATIC ${sources})
target_link_libraries(hutch_server
  PUBLIC hutch_egress hutch_keeper PkgConfig::libmicrohttpd PkgConfig::gnutls PkgConfig::libcrypto PkgConfig::sqlite3
  PkgConfig::libxxhash PkgConfig::zlib llhttp ${WSLAY_LIBRARY})

set_source_files_properties(main.c serve.c api/mcp/catalog.c api/native/metrics.c api/native/overview.c
  PROPERTIES COMPILE_DEFINITIONS HUTCH_VERSION="${PROJECT_VERSION}")

# These declare what outlives a server. See supervisor/protocol.h.
set(declarations "")
foreach(header server/supervisor/protocol.h server/sandboxes/holdings.h server/foundation.h common/protocol.h
    common/frame.h sandbox/keeper/requests.h sandbox/confine/spec.h sandbox/confine/disk.h)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/${header})
  file(READ ${PROJECT_SOURCE_DIR}/${header} text)
  string(REGEX REPLACE "/\\*[^*]*\\*+([^/*][^*]*\\*+)*/|[ \n\\]" "" text "${text}")
  string(APPEND declarations "${text}")
endforeach()
string(SHA256 digest "${declarations}")
string(SUBSTRING ${digest} 0 12 digest)
file(WRITE ${CMAKE_BINARY_DIR}/lib/hutch/handover.version "hutch-handover-${digest}\n")
set_source_files_properties(supervisor/protocol.c PROPERTIES COMPILE_DEFINITIONS HANDOVER_VERSION="hutch-handover-${digest}")

add_executable(hutchd main.c)
target_link_libraries(hutchd PRIVATE hutch_server)

add_executable(hutch-supervise supervisor/main.c)
set_target_properties(hutch-supervise PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/lib/hutch)
target_link_libraries(hutch-supervise PRIVATE hutch_server)
target_link_options(hutch-supervise PRIVATE LINKER:--as-needed)

# Sandboxes see this folder as /opt/hutch/kernel.
configure_file(doctor/probes.py ${CMAKE_BINARY_DIR}/lib/hutch/kernel/doctor_probes.py
  COPYONLY NO_SOURCE_PERMISSIONS)
configure_file(builder/driver.py ${CMAKE_BINARY_DIR}/lib/hutch/kernel/template_driver.py
  COPYONLY NO_SOURCE_PERMISSIONS)
file(GLOB ready_made CONFIGURE_DEPENDS ../runtime/templates/*)
list(FILTER ready_made EXCLUDE REGEX "\\.in$")
file(MAKE_DIRECTORY ${CMAKE_BINARY_DIR}/lib/hutch/templates)
foreach(file ${ready_made})
  configure_file(${file} ${CMAKE_BINARY_DIR}/lib/hutch/templates COPYONLY NO_SOURCE_PERMISSIONS)
endforeach()

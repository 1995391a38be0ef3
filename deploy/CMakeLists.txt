# Installs the server, and what describes the programs. client-sdk installs the client.
# bin, lib/hutch and share/hutch are fixed: the programs find each other by these names, wherever the prefix is moved.
set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME server)
set(tree ${CMAKE_BINARY_DIR})

install(TARGETS hutchd DESTINATION bin)
install(TARGETS hutch-egress hutch-keeper hutch-supervise DESTINATION lib/hutch)
install(TARGETS hutch-template hutch-node hutch-archive hutch-step hutch-toolset sudo hutch-monitor hutch-stand-in DESTINATION lib/hutch/kernel)
install(PROGRAMS ${tree}/lib/hutch/kernel/apt ${tree}/lib/hutch/kernel/pull DESTINATION lib/hutch/kernel)
install(FILES ${tree}/lib/hutch/kernel/apt.conf DESTINATION lib/hutch/kernel)
install(DIRECTORY ${tree}/lib/hutch/templates DESTINATION lib/hutch)
install(DIRECTORY ${tree}/lib/hutch/kernel DESTINATION lib/hutch FILES_MATCHING REGEX "\\.(pyc?|js)$")

set(builder ${tree}/bin/hutch-build-runtime)
configure_file(../scripts/build-runtime ${builder} COPYONLY)
set(image_builder ${tree}/bin/hutch-build-image)
configure_file(../scripts/build-image ${image_builder} COPYONLY)
file(GLOB_RECURSE image_files CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR}/runtime ../runtime/image/*)
foreach(input requirements.lock build-tools.lock hutch_defaults.py image-packages.txt image-setup.sh ${image_files})
  configure_file(../runtime/${input} ${tree}/share/hutch/runtime/${input} COPYONLY NO_SOURCE_PERMISSIONS)
endforeach()
execute_process(COMMAND ${builder} --digest
  OUTPUT_FILE ${CMAKE_CURRENT_BINARY_DIR}/runtime.stamp COMMAND_ERROR_IS_FATAL ANY)
install(PROGRAMS ${builder} ${image_builder} DESTINATION bin)
install(DIRECTORY ${tree}/share/hutch/runtime DESTINATION share/hutch)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/runtime.stamp DESTINATION lib/hutch)

# For an installer, which must stop a running server first if this differs.
install(FILES ${tree}/lib/hutch/handover.version DESTINATION lib/hutch)

install(FILES hutchd.conf DESTINATION share/hutch)
install(DIRECTORY apparmor cluster DESTINATION share/hutch)
install(DIRECTORY ../docs/ TYPE DOC)
install(FILES systemd/sysusers.conf DESTINATION lib/sysusers.d RENAME hutch.conf)
install(CODE "set(deploy [[${CMAKE_CURRENT_SOURCE_DIR}]])")
install(SCRIPT service.cmake)

# generate(FILE COMPONENT DESTINATION COMMAND...): installs what the command prints.
function(generate file component destination)
  add_custom_command(OUTPUT ${file} COMMAND ${ARGN} > ${file}
    DEPENDS hutchd hutch_cli ${builder} ${image_builder} hutchd.conf ${man_sources} VERBATIM)
  set_property(TARGET hutch_manuals APPEND PROPERTY SOURCES ${file})
  install(FILES ${CMAKE_CURRENT_BINARY_DIR}/${file} DESTINATION ${destination} COMPONENT ${component})
endfunction()

add_custom_target(hutch_manuals ALL)
file(GLOB man_sources CONFIGURE_DEPENDS man/*.*)
set(man ${Python3_EXECUTABLE} -I ${CMAKE_CURRENT_SOURCE_DIR}/man/expand.py ${tree}/bin ${PROJECT_VERSION})
generate(hutchd.8 server ${CMAKE_INSTALL_MANDIR}/man8 ${man} hutchd.8)
generate(hutch-build-runtime.8 server ${CMAKE_INSTALL_MANDIR}/man8 ${man} hutch-build-runtime.8)
generate(hutch-build-image.8 server ${CMAKE_INSTALL_MANDIR}/man8 ${man} hutch-build-image.8)
generate(hutchd.conf.5 server ${CMAKE_INSTALL_MANDIR}/man5 ${man} hutchd.conf.5)
generate(hutch.1 client ${CMAKE_INSTALL_MANDIR}/man1 ${man} hutch.1)
generate(hutch client share/bash-completion/completions hutch_cli completion bash)
generate(_hutch client share/zsh/site-functions hutch_cli completion zsh)
generate(hutch.fish client share/fish/vendor_completions.d hutch_cli completion fish)

file(GLOB sources CONFIGURE_DEPENDS *.c)
add_library(hutch_common STATIC ${sources})
target_link_libraries(hutch_common PUBLIC PkgConfig::jansson ${EV_LIBRARY} m)

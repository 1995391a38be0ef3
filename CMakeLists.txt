cmake_minimum_required(VERSION 3.22)
project(hutch VERSION 0.1.0 LANGUAGES C)

if(NOT CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|aarch64)$")
  message(FATAL_ERROR "Hutch runs on x86-64 and AArch64, not on ${CMAKE_SYSTEM_PROCESSOR}")
endif()

option(HUTCH_TESTS "Build the tests' programs, and treat warnings as errors" OFF)
option(HUTCH_UNIT_TESTS "With HUTCH_TESTS, build the unit tests and the fuzz targets too" ON)
option(HUTCH_SANITIZE "Build with AddressSanitizer and UndefinedBehaviorSanitizer" OFF)
option(HUTCH_FUZZ "With clang and HUTCH_TESTS and HUTCH_SANITIZE, link the fuzz targets to libFuzzer" OFF)
option(HUTCH_COVERAGE "Record which basic blocks run; see tests/coverage" OFF)
set(Python3_EXECUTABLE /usr/bin/python3 CACHE FILEPATH "The Python to embed; it must lie under /usr")

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE RelWithDebInfo CACHE STRING "" FORCE)
endif()
string(REPLACE "-DNDEBUG" "" CMAKE_C_FLAGS_RELWITHDEBINFO "${CMAKE_C_FLAGS_RELWITHDEBINFO}")
set(CMAKE_C_STANDARD 17)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/bin)
include(GNUInstallDirs)
include(CheckPIESupported)
check_pie_supported()

include_directories(${PROJECT_SOURCE_DIR})
add_compile_definitions(_GNU_SOURCE)
add_compile_options(
  -Wall -Wextra -Wconversion -Wshadow -Wformat -Wformat-security -Wmissing-prototypes -Wvla
  -fno-strict-aliasing # libev's macros need it
  -fstack-protector-strong -fstack-clash-protection -fvisibility=hidden)
add_link_options(LINKER:-z,relro,-z,now)
if(HUTCH_TESTS)
  add_compile_options(-Werror)
endif()
if(HUTCH_SANITIZE)
  add_compile_options(-fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer)
  add_link_options(-fsanitize=address,undefined)
  # Quicker to compile, and a report still names files and lines.
  string(APPEND CMAKE_C_FLAGS_RELWITHDEBINFO " -O1 -g1")
elseif(NOT CMAKE_BUILD_TYPE STREQUAL Debug)
  add_compile_options(-U_FORTIFY_SOURCE -D_FORTIFY_SOURCE=2)
endif()
if(HUTCH_FUZZ)
  # The warnings are chosen for gcc; clang reads these two more widely.
  add_compile_options(-fsanitize=fuzzer-no-link -Wno-conversion -Wno-unused-variable)
endif()
if(HUTCH_TESTS)
  add_library(coverage_trace STATIC tests/coverage/trace.c)
endif()
if(HUTCH_COVERAGE)
  # With DWARF 5, addr2line gives the lines of a header the name of the file that includes it.
  add_compile_options(-O0 -gdwarf-4 -U_FORTIFY_SOURCE -fsanitize-coverage=trace-pc)
  link_libraries($<BUILD_INTERFACE:coverage_trace>)
endif()

find_package(PkgConfig REQUIRED)
foreach(package gnutls jansson libarchive libcares libseccomp libmicrohttpd libcrypto libssl libxxhash sqlite3 zlib)
  pkg_check_modules(${package} REQUIRED IMPORTED_TARGET ${package})
endforeach()
find_library(EV_LIBRARY NAMES libev.a ev REQUIRED)
find_library(WSLAY_LIBRARY wslay REQUIRED)
find_library(NETTLE_LIBRARY NAMES libnettle.a nettle REQUIRED)
find_library(UNISTRING_LIBRARY NAMES libunistring.a unistring REQUIRED)

pkg_check_modules(libllhttp IMPORTED_TARGET GLOBAL libllhttp)
if(libllhttp_FOUND)
  add_library(llhttp ALIAS PkgConfig::libllhttp)
else() # Debian 12 has only its generated sources, in node-llhttp.
  find_path(LLHTTP_SOURCE_DIR llhttp.c PATHS /usr/share/llhttp REQUIRED)
  find_path(LLHTTP_INCLUDE_DIR llhttp.h PATHS /usr/share/include/llhttp REQUIRED)
  add_library(llhttp STATIC ${LLHTTP_SOURCE_DIR}/api.c ${LLHTTP_SOURCE_DIR}/http.c ${LLHTTP_SOURCE_DIR}/llhttp.c)
  target_include_directories(llhttp SYSTEM PUBLIC ${LLHTTP_INCLUDE_DIR})
  target_compile_options(llhttp PRIVATE -w)
endif()

# Sandboxes must be able to enter the folders that an install creates, and CMake leaves their modes to the umask.
install(CODE [[
  execute_process(COMMAND sh -c umask OUTPUT_VARIABLE umask)
  if(NOT umask MATCHES "^0*22\n")
    execute_process(COMMAND sh -c "umask 022 && exec \"$@\"" sh "${CMAKE_COMMAND}"
      "-DCMAKE_INSTALL_PREFIX=${CMAKE_INSTALL_PREFIX}" "-DCOMPONENT=${CMAKE_INSTALL_COMPONENT}"
      "-DCMAKE_INSTALL_DO_STRIP=${CMAKE_INSTALL_DO_STRIP}" -P "${CMAKE_CURRENT_LIST_FILE}" COMMAND_ERROR_IS_FATAL ANY)
    return()
  endif()]] ALL_COMPONENTS)

add_subdirectory(common)
add_subdirectory(sandbox)
add_subdirectory(kernel/node)
add_subdirectory(kernel/python)
add_subdirectory(server)
add_subdirectory(client-sdk/c)
add_subdirectory(client-sdk/cli)
add_subdirectory(deploy)
if(HUTCH_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()

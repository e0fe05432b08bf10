cmake_minimum_required(VERSION 3.22)
project(cellblock VERSION 0.2.0 LANGUAGES C DESCRIPTION "A self-hosted code interpreter for AI agents")

option(CELLBLOCK_SANITIZE "Build with ASan and UBSan" OFF)
option(CELLBLOCK_FUZZ "Build the libFuzzer targets (needs clang)" OFF)
option(CELLBLOCK_TESTS "Build and register the tests" OFF)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE RelWithDebInfo CACHE STRING "Build type" FORCE)
endif()
# Assertions guard our own invariants, so they stay on in every build.
set(CMAKE_C_FLAGS_RELWITHDEBINFO "-O2 -g")
set(CMAKE_C_FLAGS_RELEASE "-O2")
set(CMAKE_C_STANDARD 11)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

add_compile_options(-Wall -Wextra -Wshadow -Wconversion -Wformat=2 -Werror -fstack-protector-strong)
add_compile_definitions(_GNU_SOURCE CELLBLOCK_VERSION="${PROJECT_VERSION}")
add_link_options(-Wl,--as-needed -Wl,-z,relro,-z,now)
include_directories(${PROJECT_SOURCE_DIR})

# Link a target to `sanitizers` unless it runs inside a sandbox, where their runtime cannot.
add_library(sanitizers INTERFACE)
if(CELLBLOCK_SANITIZE OR CELLBLOCK_FUZZ)
  set(flags -fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer)
  target_compile_options(sanitizers INTERFACE ${flags} $<$<BOOL:${CELLBLOCK_FUZZ}>:-fsanitize=fuzzer-no-link>)
  target_link_options(sanitizers INTERFACE ${flags})
endif()

find_package(PkgConfig REQUIRED)
foreach(library libzmq jansson libcrypto libssl uuid libuv libmicrohttpd libseccomp sqlite3 libcurl libpcre2-8 zlib libarchive)
  pkg_check_modules(${library} REQUIRED QUIET IMPORTED_TARGET ${library})
endforeach()
# Debian ships no pkg-config files for these.
find_library(WSLAY_LIBRARY wslay REQUIRED)
find_library(HTTP_PARSER_LIBRARY http_parser REQUIRED)

# The build folder has the same shape as an installation: see base/install_paths.h.
set(CELLBLOCK_LIBEXEC ${PROJECT_BINARY_DIR}/libexec/cellblock)
set(CELLBLOCK_SHARE ${PROJECT_BINARY_DIR}/share/cellblock)

foreach(part base jmsg sandbox kernel_mgr broker deploy)
  add_subdirectory(${part})
endforeach()

if(CELLBLOCK_TESTS OR CELLBLOCK_FUZZ)
  enable_testing()
  add_subdirectory(tests)
endif()

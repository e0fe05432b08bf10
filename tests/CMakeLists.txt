# Test executables lie one level below the build folder, where install_paths.h finds the helpers.
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
set(libraries broker kernel_mgr jmsg sandbox base)

if(CELLBLOCK_FUZZ)
  file(GLOB targets CONFIGURE_DEPENDS fuzz/*.c)
  foreach(source ${targets})
    get_filename_component(name ${source} NAME_WE)
    add_executable(fuzz_${name} ${source})
    target_link_libraries(fuzz_${name} PRIVATE ${libraries} -fsanitize=fuzzer)
  endforeach()
  return()
endif()

# Compiled, so that clang-tidy has their commands.
file(GLOB fuzz_sources CONFIGURE_DEPENDS fuzz/*.c)
if(fuzz_sources)
  add_library(fuzz_sources OBJECT ${fuzz_sources})
  target_link_libraries(fuzz_sources PRIVATE ${libraries})
endif()

add_executable(reference ${PROJECT_SOURCE_DIR}/scripts/reference.c)
target_link_libraries(reference PRIVATE ${libraries})

pkg_check_modules(cmocka REQUIRED QUIET IMPORTED_TARGET cmocka)
file(GLOB_RECURSE units CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} test_*.c)
list(FILTER units EXCLUDE REGEX node_modules)
foreach(source ${units})
  string(REGEX REPLACE "/test_(.*)\\.c$" "/\\1" name ${source})
  string(REPLACE "/" "_" program test_${name})
  add_executable(${program} ${source})
  target_link_libraries(${program} PRIVATE ${libraries} PkgConfig::cmocka)
  add_test(NAME ${name} COMMAND ${program} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
endforeach()

# The distribution's Python has pytest and the outside clients; the first python3 on PATH may not.
set(CELLBLOCK_TEST_PYTHON /usr/bin/python3 CACHE FILEPATH "The Python that runs pytest")
file(GLOB scripts CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} */*/test_*.py)
list(TRANSFORM scripts REPLACE "/[^/]*$" "" OUTPUT_VARIABLE suites)
list(REMOVE_DUPLICATES suites)
foreach(suite ${suites})
  add_test(NAME ${suite} COMMAND ${CELLBLOCK_TEST_PYTHON} -m pytest -q tests/${suite}
           WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  # The longest start first. One that does not say how long it takes is taken for long.
  set(needs ${CMAKE_CURRENT_SOURCE_DIR}/${suite}/needs.txt)
  set(seconds 60)
  if(EXISTS ${needs})
    file(READ ${needs} text)
    if(text MATCHES "(^|\n)seconds ([0-9]+)")
      set(seconds ${CMAKE_MATCH_2})
    endif()
  endif()
  set_tests_properties(${suite} PROPERTIES TIMEOUT 1500 COST ${seconds}
                                           ENVIRONMENT CELLBLOCK_BIN=${PROJECT_BINARY_DIR}/cellblock)
endforeach()

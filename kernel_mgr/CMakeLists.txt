file(GLOB sources CONFIGURE_DEPENDS *.c)
add_library(kernel_mgr STATIC ${sources})
target_link_libraries(kernel_mgr PUBLIC jmsg sandbox base PkgConfig::libzmq)

if(EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/python/CMakeLists.txt)
  add_subdirectory(python)
endif()

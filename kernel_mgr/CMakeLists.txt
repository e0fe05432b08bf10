file(GLOB sources CONFIGURE_DEPENDS */*.c)
add_library(kernel_mgr STATIC ${sources})
target_link_libraries(kernel_mgr PUBLIC jmsg sandbox base PkgConfig::libzmq)

add_subdirectory(python)

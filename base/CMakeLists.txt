file(GLOB sources CONFIGURE_DEPENDS *.c)
add_library(base STATIC ${sources})
target_link_libraries(base PUBLIC sanitizers PkgConfig::jansson PkgConfig::libcrypto PkgConfig::uuid PkgConfig::libuv)

# For the small executables, which link libc and libseccomp only.
add_library(base_libc STATIC error.c memory.c buffer.c)

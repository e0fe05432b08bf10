file(GLOB sources CONFIGURE_DEPENDS *.c)
add_library(jmsg STATIC ${sources})
target_link_libraries(jmsg PUBLIC base)

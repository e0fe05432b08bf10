file(GLOB sources CONFIGURE_DEPENDS *.c files/*.c egress/*.c)
add_library(sandbox STATIC ${sources})
target_link_libraries(sandbox PUBLIC base sanitizers)

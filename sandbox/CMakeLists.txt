# The seccomp programs are compiled once, here, so nothing links libseccomp at run time.
add_executable(filter_compiler limits/filter_compiler.c)
target_link_libraries(filter_compiler PRIVATE PkgConfig::libseccomp)
add_custom_command(OUTPUT filters.c COMMAND filter_compiler filters.c DEPENDS filter_compiler)

file(GLOB shared_sources CONFIGURE_DEPENDS wire/*.c limits/cgroup.c limits/census.c limits/kernel_file.c)

# The broker's side.
file(GLOB sources CONFIGURE_DEPENDS changes/*.c client/*.c files/*.c egress/*.c storage/*.c)
add_library(sandbox STATIC ${sources} ${shared_sources})
target_link_libraries(sandbox PUBLIC base sanitizers ${HTTP_PARSER_LIBRARY} PkgConfig::libssl PkgConfig::libcrypto PkgConfig::zlib PkgConfig::libarchive)

# The small programs link libc alone.
add_library(sandbox_libc STATIC ${shared_sources} limits/confine.c filters.c)
target_link_libraries(sandbox_libc PUBLIC base_libc)

file(GLOB spawner_sources CONFIGURE_DEPENDS spawner/*.c storage/*.c)
file(GLOB init_sources CONFIGURE_DEPENDS init/*.c)
file(GLOB join_sources CONFIGURE_DEPENDS join/*.c)
add_executable(cellblock-spawner ${spawner_sources})
add_executable(cellblock-init ${init_sources})
add_library(cellblock-join MODULE ${join_sources})
target_link_options(cellblock-join PRIVATE -Wl,--exclude-libs,ALL)

# A static pid 1 starts sooner and is smaller. Some distributions ship no static libc.
include(CheckLinkerFlag)
check_linker_flag(C -static-pie HAVE_STATIC_PIE)
target_link_options(cellblock-init PRIVATE $<$<BOOL:${HAVE_STATIC_PIE}>:-static-pie>)

set(programs cellblock-spawner cellblock-init cellblock-join)
foreach(program ${programs})
  target_link_libraries(${program} PRIVATE sandbox_libc)
endforeach()
set_target_properties(${programs} PROPERTIES
  C_VISIBILITY_PRESET hidden
  RUNTIME_OUTPUT_DIRECTORY ${CELLBLOCK_LIBEXEC}
  LIBRARY_OUTPUT_DIRECTORY ${CELLBLOCK_LIBEXEC})
add_dependencies(sandbox ${programs})
install(TARGETS ${programs} DESTINATION libexec/cellblock)

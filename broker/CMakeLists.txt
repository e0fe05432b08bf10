file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)
list(REMOVE_ITEM sources ${CMAKE_CURRENT_SOURCE_DIR}/cli/main.c)
list(FILTER sources EXCLUDE REGEX /languages/inside/)
add_library(broker STATIC ${sources})
target_link_libraries(broker PUBLIC kernel_mgr jmsg sandbox base m PkgConfig::libzmq PkgConfig::libmicrohttpd
                      ${WSLAY_LIBRARY} PkgConfig::sqlite3 PkgConfig::libcurl PkgConfig::libpcre2-8 PkgConfig::zlib PkgConfig::libarchive)

add_executable(cellblock cli/main.c)
target_link_libraries(cellblock PRIVATE broker)
set_target_properties(cellblock PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
install(TARGETS cellblock RUNTIME DESTINATION bin)

# What runs inside a sandbox.
add_library(cellblock-deno MODULE languages/inside/deno_interrupt.c)
set_target_properties(cellblock-deno PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${CELLBLOCK_LIBEXEC})
add_dependencies(cellblock cellblock-deno)
install(TARGETS cellblock-deno DESTINATION libexec/cellblock)

file(GLOB data_files CONFIGURE_DEPENDS languages/*.json)
foreach(file ${data_files})
  get_filename_component(name ${file} NAME)
  configure_file(${file} ${CELLBLOCK_SHARE}/${name} COPYONLY)
endforeach()
install(FILES ${data_files} DESTINATION share/cellblock)

file(GLOB_RECURSE support_files CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/languages languages/language_support/*
     languages/installer/*)
foreach(file ${support_files})
  configure_file(languages/${file} ${CELLBLOCK_SHARE}/${file} COPYONLY)
endforeach()
install(DIRECTORY languages/language_support languages/installer DESTINATION share/cellblock)

file(GLOB builder_files CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/environments environments/builder/*.*)
foreach(file ${builder_files})
  configure_file(environments/${file} ${CELLBLOCK_SHARE}/${file} COPYONLY)
  install(FILES environments/${file} DESTINATION share/cellblock/builder)
endforeach()

# scripts/build-console writes it.
install(DIRECTORY ${CELLBLOCK_SHARE}/console DESTINATION share/cellblock OPTIONAL)
install(CODE "if(NOT EXISTS \"${CELLBLOCK_SHARE}/console/index.html\")
                message(WARNING \"The web console is left out. Run scripts/build-console first to have it.\")
              endif()")

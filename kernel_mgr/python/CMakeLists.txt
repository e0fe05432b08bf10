file(GLOB_RECURSE modules CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.py bin/*)
list(FILTER modules EXCLUDE REGEX __pycache__)
set(package ${CELLBLOCK_SHARE}/python)

# The folder is read-only in a sandbox, so Python cannot cache byte code there. Hashes, unlike times, survive
# installation. Another version of Python ignores these files and compiles for itself. The same goes for
# the list of fonts.
find_program(CELLBLOCK_BYTECODE_PYTHON python3 HINTS /usr/bin DOC "The interpreter to compile byte code for")
if(CELLBLOCK_BYTECODE_PYTHON)
  set(compile COMMAND ${CELLBLOCK_BYTECODE_PYTHON} -m compileall -q -f --invalidation-mode checked-hash
              -d /opt/cellblock/python ${package}
              COMMAND ${CMAKE_COMMAND} -E chdir ${package} ${CELLBLOCK_BYTECODE_PYTHON} -s -m cellblock_kernel.font_cache)
endif()

add_custom_command(
  OUTPUT package.stamp
  COMMAND ${CMAKE_COMMAND} -E copy_directory ${CMAKE_CURRENT_SOURCE_DIR}/cellblock_kernel ${package}/cellblock_kernel
  COMMAND ${CMAKE_COMMAND} -E copy_directory ${CMAKE_CURRENT_SOURCE_DIR}/bin ${package}/bin
  COMMAND ${CMAKE_COMMAND} -E copy ${CMAKE_CURRENT_SOURCE_DIR}/launch.py ${CMAKE_CURRENT_SOURCE_DIR}/launch_jobs.py
          ${package}
  ${compile}
  # Sandboxes run under another uid, whatever the builder's umask was.
  COMMAND chmod -R a+rX ${package}
  COMMAND ${CMAKE_COMMAND} -E touch package.stamp
  DEPENDS ${modules}
  COMMENT "Copying the Python kernel"
  VERBATIM)
add_custom_target(python_kernel ALL DEPENDS package.stamp)

install(DIRECTORY ${package} DESTINATION share/cellblock USE_SOURCE_PERMISSIONS)

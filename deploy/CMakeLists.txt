# What an installation holds besides the programs, and the Debian package.
install(FILES systemd/cellblock.service DESTINATION lib/systemd/system)
install(FILES systemd/sysusers.conf DESTINATION lib/sysusers.d RENAME cellblock.conf)
install(FILES completion/cellblock.bash DESTINATION share/bash-completion/completions RENAME cellblock)
install(FILES apparmor/cellblock DESTINATION share/cellblock/apparmor)
install(PROGRAMS apparmor/install DESTINATION share/cellblock/apparmor)
install(CODE "execute_process(COMMAND \"${CMAKE_CURRENT_SOURCE_DIR}/man/generate\" \"$<TARGET_FILE:cellblock>\"
                              OUTPUT_FILE \"${CMAKE_CURRENT_BINARY_DIR}/cellblock.1\" COMMAND_ERROR_IS_FATAL ANY)")
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/cellblock.1 DESTINATION share/man/man1)
install(FILES ${PROJECT_SOURCE_DIR}/README.md DESTINATION share/doc/cellblock)
install(FILES ${PROJECT_SOURCE_DIR}/LICENSE DESTINATION share/doc/cellblock RENAME copyright)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/docs DESTINATION share/doc/cellblock)
# The manual and doctor's remedies point to these.
install(DIRECTORY cluster container DESTINATION share/doc/cellblock/deploy)

set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_CONTACT "The cellblock maintainers")
set(CPACK_PACKAGE_DESCRIPTION "Keeps Jupyter kernels in Linux sandboxes and answers each call with rich results,
over a command line, REST, MCP, the Jupyter gateway API and E2B's and Piston's APIs.")
set(CPACK_STRIP_FILES ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION devel)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_DEPENDS "python3-cloudpickle, python3-ipykernel, python3-matplotlib, python3-numpy, python3-pandas, python3-pil, python3-plotly")
set(recommended ca-certificates fonts-noto-cjk git python3-docx python3-openpyxl python3-pip python3-pypdf python3-reportlab
    python3-scipy python3-seaborn python3-sklearn python3-statsmodels python3-sympy python3-xlrd python3-xlsxwriter ripgrep)
list(JOIN recommended ", " CPACK_DEBIAN_PACKAGE_RECOMMENDS)
set(CPACK_DEBIAN_PACKAGE_SUGGESTS "skopeo, umoci")
set(CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA ${CMAKE_CURRENT_SOURCE_DIR}/debian/postinst ${CMAKE_CURRENT_SOURCE_DIR}/debian/prerm)
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)
set(CPACK_PRE_BUILD_SCRIPTS ${CMAKE_CURRENT_SOURCE_DIR}/debian/permissions.cmake)
include(CPack)

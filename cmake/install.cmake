# What `cmake --install` gives, and the packages that are made from it.

install(TARGETS qcc)
install(DIRECTORY rules DESTINATION ${CMAKE_INSTALL_DATADIR}/qcc)
install(DIRECTORY ${PROJECT_BINARY_DIR}/generated/ranges1/rules/
  DESTINATION ${CMAKE_INSTALL_DATADIR}/qcc/ranges1-rules)

if(SKBUILD)
  include(cmake/wheel.cmake)
  return()
endif()

# The library

include(CMakePackageConfigHelpers)
set(config_folder ${CMAKE_INSTALL_LIBDIR}/cmake/qcc)
install(TARGETS qcc_library EXPORT qcc INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(FILES include/qcc.h TYPE INCLUDE)
install(EXPORT qcc NAMESPACE qcc:: FILE qcc-config.cmake DESTINATION ${config_folder})
write_basic_package_version_file(qcc-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${PROJECT_BINARY_DIR}/qcc-config-version.cmake DESTINATION ${config_folder})

file(RELATIVE_PATH headers_from_pc
  ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(cmake/qcc.pc.in qcc.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/qcc.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

# The manual. The man page comes from running the program, which a cross build cannot do.

install(DIRECTORY docs TYPE DOC)
install(FILES README.md CHANGELOG.md LICENSE TYPE DOC)
if(NOT CMAKE_CROSSCOMPILING)
  find_program(HELP2MAN help2man REQUIRED)
  add_custom_command(
    OUTPUT qcc.1
    COMMAND ${HELP2MAN} --no-info --name ${PROJECT_DESCRIPTION} --output qcc.1
            --include ${PROJECT_SOURCE_DIR}/cmake/qcc.h2m $<TARGET_FILE:qcc>
    DEPENDS qcc cmake/qcc.h2m
    VERBATIM)
  add_custom_target(man ALL DEPENDS qcc.1)
  install(FILES ${PROJECT_BINARY_DIR}/qcc.1 DESTINATION ${CMAKE_INSTALL_MANDIR}/man1)
endif()

# The .deb

set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_CONTACT "The qcc authors")
set(CPACK_PACKAGE_DESCRIPTION "The qcc command, its standard rules, and libqcc with its header.")
set(CPACK_STRIP_FILES ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS ON)
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS libopenblas0) # loaded on first use, so no tool sees it
include(CPack)

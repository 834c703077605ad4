qcc_module(driver qcc_compiler qcc_lsp qcc_rule_test qcc_pipeline)
target_compile_definitions(qcc_driver PUBLIC QCC_VERSION="${PROJECT_VERSION}")

file(GLOB sources CONFIGURE_DEPENDS program/*.c)
add_executable(qcc ${sources})
target_link_libraries(qcc PRIVATE qcc_driver)
set_target_properties(qcc PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

add_library(qcc_library SHARED library.c)
target_link_libraries(qcc_library PRIVATE qcc_driver)
target_link_options(qcc_library PRIVATE LINKER:--exclude-libs,ALL)
set_target_properties(qcc_library PROPERTIES
  OUTPUT_NAME qcc EXPORT_NAME qcc VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

# Both find the standard rules from where they lie: once installed, by these paths, and in the build
# directory, by a link.
file(RELATIVE_PATH from_program ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_DATADIR}/qcc)
file(RELATIVE_PATH from_library ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_DATADIR}/qcc)
set_source_files_properties(rule_loading.c PROPERTIES
  COMPILE_DEFINITIONS "DATA_FROM_PROGRAM=\"${from_program}\";DATA_FROM_LIBRARY=\"${from_library}\"")
file(CREATE_LINK ${PROJECT_SOURCE_DIR}/rules ${PROJECT_BINARY_DIR}/.qcc-rules SYMBOLIC)

# Migrating a ranges file of format 1 takes the standard rules of the release that wrote it.
file(ARCHIVE_EXTRACT INPUT ${PROJECT_SOURCE_DIR}/tests/data/c949952/rules.tar.gz
  DESTINATION ${PROJECT_BINARY_DIR}/generated/ranges1)
file(CREATE_LINK generated/ranges1/rules ${PROJECT_BINARY_DIR}/.qcc-ranges1-rules SYMBOLIC)

# The page of --report, as the bytes of a C array.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS report/report.html)
file(READ report/report.html page HEX)
string(REGEX REPLACE ".." "0x\\0," page "${page}")
file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/generated/report.html.inc CONTENT "${page}\n")

# The tests build this against an installed copy. Here, it tells the linter where the header is.
add_library(qcc_client OBJECT EXCLUDE_FROM_ALL ${PROJECT_SOURCE_DIR}/tests/install/client/client.c)
target_include_directories(qcc_client PRIVATE ${PROJECT_SOURCE_DIR}/include)

qcc_module(lsp qcc_compiler)

# The tables of builtins in the reference, as the bytes of a C array. Hover text quotes their rows.
set(reference ${PROJECT_SOURCE_DIR}/docs/language.md)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${reference})
file(READ ${reference} page)
string(REGEX MATCH "\n## Builtins.*\n### Regions" tables "${page}")
string(HEX "${tables}" tables)
string(REGEX REPLACE ".." "0x\\0," tables "${tables}")
file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/generated/builtin_tables.inc CONTENT "${tables}\n")

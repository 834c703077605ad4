# qcc_proto: C code for every schema here. NAME.proto is included as "proto/NAME.pb-c.h".

pkg_check_modules(PROTOBUF_C REQUIRED IMPORTED_TARGET GLOBAL libprotobuf-c)
find_program(PROTOC_C protoc-c REQUIRED)

file(GLOB schemas CONFIGURE_DEPENDS *.proto)
set(generated)
foreach(schema ${schemas})
  get_filename_component(name ${schema} NAME_WE)
  set(stem ${PROJECT_BINARY_DIR}/generated/proto/${name}.pb-c)
  add_custom_command(
    OUTPUT ${stem}.c ${stem}.h
    COMMAND ${PROTOC_C} --proto_path=${PROJECT_SOURCE_DIR}
            --c_out=${PROJECT_BINARY_DIR}/generated ${schema}
    DEPENDS ${schema}
    VERBATIM)
  list(APPEND generated ${stem}.c ${stem}.h)
endforeach()

add_library(qcc_proto STATIC ${generated})
target_link_libraries(qcc_proto PUBLIC qcc_options PkgConfig::PROTOBUF_C)

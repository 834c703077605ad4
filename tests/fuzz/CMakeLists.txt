# With QCC_FUZZ, fuzz/NAME is a libFuzzer program. Otherwise the harnesses are only compiled, so
# that API changes cannot break them unnoticed.
foreach(name rules onnx npy ranges)
  if(QCC_FUZZ)
    add_executable(fuzz_${name} fuzz_${name}.c harness.c)
    target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
    set_target_properties(fuzz_${name} PROPERTIES
      OUTPUT_NAME ${name} RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/fuzz)
  else()
    add_library(fuzz_${name} OBJECT fuzz_${name}.c harness.c)
  endif()
  target_link_libraries(fuzz_${name} PRIVATE qcc_compiler qcc_dataset)
endforeach()

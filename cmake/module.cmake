# How every part of qcc is compiled.

add_library(qcc_options INTERFACE)
target_include_directories(qcc_options INTERFACE ${PROJECT_SOURCE_DIR})
target_include_directories(qcc_options SYSTEM INTERFACE ${PROJECT_BINARY_DIR}/generated)
target_compile_definitions(qcc_options INTERFACE _GNU_SOURCE)
target_compile_options(qcc_options INTERFACE
  -Wall -Wextra -Wpedantic
  $<$<NOT:$<CONFIG:Release>>:-Werror> # a newer compiler's warning must not stop `pip install`
  -Wshadow -Wmissing-prototypes -Wvla
  -Wno-missing-field-initializers # `{first}` zeroes the rest on purpose
  -ffp-contract=off)              # the same bytes with and without fused multiply-add
# What is installed must not name the directories that it was built in.
target_compile_options(qcc_options INTERFACE
  -ffile-prefix-map=${PROJECT_SOURCE_DIR}=. -ffile-prefix-map=${PROJECT_BINARY_DIR}=.)
target_link_libraries(qcc_options INTERFACE m)
if(QCC_SANITIZE)
  target_compile_options(qcc_options INTERFACE
    -fsanitize=${QCC_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer)
  target_link_options(qcc_options INTERFACE -fsanitize=${QCC_SANITIZE})
endif()
if(QCC_FUZZ)
  target_compile_options(qcc_options INTERFACE -fsanitize=fuzzer-no-link)
endif()
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/generated)

# qcc_module(NAME LIBRARY...) makes qcc_NAME from the C files of the current directory and of its
# source subdirectories, and the TAP program unit/NAME_*.t from each tests/unit/NAME_*.c.
function(qcc_module name)
  file(GLOB sources CONFIGURE_DEPENDS *.c *.h builtins/*.c lua/*.c commands/*.c report/*.c
    directory/*.c)
  add_library(qcc_${name} STATIC ${sources})
  set_target_properties(qcc_${name} PROPERTIES LINKER_LANGUAGE C)
  target_link_libraries(qcc_${name} PUBLIC qcc_options ${ARGN})

  if(QCC_UNIT_TESTS)
    set(unit ${PROJECT_SOURCE_DIR}/tests/unit)
    file(GLOB tests CONFIGURE_DEPENDS ${unit}/${name}_*.c)
    foreach(test ${tests})
      cmake_path(GET test STEM program)
      add_executable(${program} ${test} ${unit}/tap.c)
      target_link_libraries(${program} PRIVATE qcc_${name})
      set_target_properties(${program} PROPERTIES
        SUFFIX .t RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/unit)
    endforeach()
  endif()
endfunction()

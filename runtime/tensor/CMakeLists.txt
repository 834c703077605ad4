qcc_module(tensor qcc_support)

# Options that the loops of kernel.h need to vectorize. None of them changes a result.
add_library(qcc_kernel_options INTERFACE)
target_compile_options(qcc_kernel_options INTERFACE
  $<$<NOT:$<CONFIG:Debug>>:-O3> -fno-trapping-math -fno-math-errno)
target_link_libraries(qcc_tensor PRIVATE qcc_kernel_options)

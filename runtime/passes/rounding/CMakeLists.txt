qcc_module(rounding qcc_engine qcc_execute qcc_quant ${CMAKE_DL_LIBS})
target_link_libraries(qcc_rounding PRIVATE qcc_kernel_options)

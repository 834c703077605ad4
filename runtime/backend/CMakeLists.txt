qcc_module(backend qcc_onnx ${CMAKE_DL_LIBS})
# By this link, a program in the build directory finds the ONNX Runtime that ./dev installs.
file(CREATE_LINK ${PROJECT_SOURCE_DIR}/.venv ${PROJECT_BINARY_DIR}/.qcc-venv SYMBOLIC)

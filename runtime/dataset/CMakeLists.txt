pkg_check_modules(LIBZIP REQUIRED IMPORTED_TARGET libzip)
pkg_check_modules(IMAGE_LIBRARIES REQUIRED IMPORTED_TARGET stb libwebpdemux libexif)
qcc_module(dataset qcc_onnx PkgConfig::LIBZIP PkgConfig::IMAGE_LIBRARIES)

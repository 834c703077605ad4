pkg_check_modules(XXHASH REQUIRED IMPORTED_TARGET libxxhash)
qcc_module(support Threads::Threads PkgConfig::XXHASH ${CMAKE_DL_LIBS})

pkg_check_modules(CJSON REQUIRED IMPORTED_TARGET libcjson)
qcc_module(compiler qcc_grammar qcc_engine PkgConfig::CJSON)

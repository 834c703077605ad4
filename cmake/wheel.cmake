# What a wheel has besides the program and the rules.

set(license_directory ${SKBUILD_METADATA_DIR}/licenses/bundled)

# The package scipy-openblas32 supports vendoring, but not use as a run-time dependency. The program
# finds this copy by its RUNPATH, under the name of the system's library.
find_path(site_packages scipy_openblas32/__init__.py REQUIRED NO_CACHE)
install(PROGRAMS ${site_packages}/scipy_openblas32/lib/libscipy_openblas.so
  TYPE LIB RENAME libopenblas.so.0)
set_target_properties(qcc PROPERTIES INSTALL_RPATH $ORIGIN/../${CMAKE_INSTALL_LIBDIR})
file(GLOB openblas_licenses ${site_packages}/scipy_openblas32-*.dist-info/licenses/*)
install(FILES ${openblas_licenses} DESTINATION ${license_directory}/openblas)

# The licences of the libraries that auditwheel adds later; see manylinux.cmake.
if(QCC_BUNDLED_LICENSES)
  install(DIRECTORY ${QCC_BUNDLED_LICENSES}/ DESTINATION ${license_directory})
endif()

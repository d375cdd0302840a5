# The shared library for C and C++ programs, and the package that finds it.

include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

file(STRINGS python/elbowroom/__init__.py version_line REGEX "^__version__")
string(REGEX MATCH "[0-9]+\\.[0-9]+\\.[0-9]+" version "${version_line}")

add_library(elbowroom SHARED src/capi/c_api.cpp)
add_library(elbowroom::elbowroom ALIAS elbowroom)
target_link_libraries(elbowroom PRIVATE elbowroom_core)
target_compile_options(elbowroom PRIVATE -Wall -Wextra -Wshadow)
target_include_directories(elbowroom PUBLIC
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
# Its SIGSEGV and fork handlers outlive a dlclose.
target_link_options(elbowroom PRIVATE LINKER:--exclude-libs,ALL LINKER:-z,nodelete)
# The structures may grow in any release, so a program loads only the one that it was built with.
set_target_properties(elbowroom PROPERTIES SOVERSION ${version})

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/elbowroom)
set(adapter_folder ${CMAKE_INSTALL_DATADIR}/elbowroom/torch)
configure_package_config_file(cmake/elbowroom-config.cmake.in elbowroom-config.cmake
  INSTALL_DESTINATION ${package_folder} PATH_VARS adapter_folder)
write_basic_package_version_file(elbowroom-config-version.cmake
  VERSION ${version} COMPATIBILITY AnyNewerVersion)

install(TARGETS elbowroom EXPORT elbowroom-targets)
install(EXPORT elbowroom-targets NAMESPACE elbowroom:: DESTINATION ${package_folder})
install(DIRECTORY include/ TYPE INCLUDE)
install(DIRECTORY adapters/torch/ DESTINATION ${adapter_folder} PATTERN cuda EXCLUDE)
install(FILES
  ${PROJECT_BINARY_DIR}/elbowroom-config.cmake ${PROJECT_BINARY_DIR}/elbowroom-config-version.cmake
  DESTINATION ${package_folder})

find_package(GTest REQUIRED)
include(GoogleTest)
include(system_faults.cmake)

add_subdirectory(../simulator simulator)

file(GLOB test_sources CONFIGURE_DEPENDS *.cpp)
add_executable(core_tests ${test_sources})
target_link_libraries(core_tests PRIVATE elbowroom_core simulated_driver GTest::gtest_main)
route_system_calls(core_tests)
target_compile_options(core_tests PRIVATE -O1)
set_target_properties(core_tests PROPERTIES UNITY_BUILD_BATCH_SIZE 6)
gtest_discover_tests(core_tests DISCOVERY_MODE PRE_TEST PROPERTIES TIMEOUT 300)

find_package(GTest REQUIRED)
include(GoogleTest)

# It sees only what a user's program does: the public headers and the shared library.
add_executable(native_tests arena_test.cpp)
target_link_libraries(native_tests PRIVATE elbowroom::elbowroom GTest::gtest_main Threads::Threads)
target_compile_options(native_tests PRIVATE -O1 -Wall -Wextra -Wshadow)
gtest_discover_tests(native_tests DISCOVERY_MODE PRE_TEST PROPERTIES ENVIRONMENT ELBOWROOM_CHECK=1 TIMEOUT 300)

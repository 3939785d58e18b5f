cmake_minimum_required(VERSION 3.20)
project(bulkhead-reach CXX)

find_library(LLVM_LIBRARY LLVM PATHS "${LLVM_LIBRARY_DIR}" NO_DEFAULT_PATH REQUIRED)

add_executable(bulkhead-reach Main.cpp Pointers.cpp)
set_target_properties(bulkhead-reach PROPERTIES CXX_STANDARD 17)
target_include_directories(bulkhead-reach SYSTEM PRIVATE "${LLVM_INCLUDE_DIR}")
target_compile_options(bulkhead-reach PRIVATE -O2 -DNDEBUG -Wall -fno-rtti -fno-exceptions)
target_link_libraries(bulkhead-reach PRIVATE "${LLVM_LIBRARY}")

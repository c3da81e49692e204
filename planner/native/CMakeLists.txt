cmake_minimum_required(VERSION 3.18)
project(memplan LANGUAGES CXX)

option(MEMPLAN_WERROR "Treat compiler warnings as errors" OFF)
option(MEMPLAN_SANITIZE "Build with AddressSanitizer and UndefinedBehaviorSanitizer" OFF)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(nanobind CONFIG REQUIRED)
find_package(Threads REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS */*.cpp)
# NOMINSIZE, or nanobind would optimise the solvers for size.
nanobind_add_module(_native NOMINSIZE NB_SUPPRESS_WARNINGS ${sources})
target_include_directories(_native PRIVATE .)
target_link_libraries(_native PRIVATE Threads::Threads)

if(NOT MSVC)
  target_compile_options(_native PRIVATE -Wall -Wextra -Wpedantic -Wshadow $<$<BOOL:${MEMPLAN_WERROR}>:-Werror>)
  # Fused multiply-adds round differently, and would make plans depend on the processor.
  target_compile_options(_native PRIVATE -ffp-contract=off)
  # Conditions in the hot loops are joined with & on purpose, to spare a branch.
  target_compile_options(_native PRIVATE $<$<CXX_COMPILER_ID:Clang,AppleClang>:-Wno-bitwise-instead-of-logical>)
endif()
if(MEMPLAN_SANITIZE)
  target_compile_definitions(_native PRIVATE _GLIBCXX_ASSERTIONS)
  target_compile_options(_native PRIVATE -O1 -g1 -fsanitize=address,undefined -fno-sanitize-recover=all)
  target_link_options(_native PRIVATE -fsanitize=address,undefined)
endif()

install(TARGETS _native LIBRARY DESTINATION memplan)

# The library that `memplan oneflow` preloads. It shares nothing with the planner.
if(CMAKE_SYSTEM_NAME STREQUAL "Linux")
  enable_language(C)
  add_library(hook MODULE ../../cli/memplan_cli/oneflow_hook/hook.c)
  target_compile_options(hook PRIVATE -Wall -Wextra -Wshadow $<$<BOOL:${MEMPLAN_WERROR}>:-Werror>)
  target_link_libraries(hook PRIVATE ${CMAKE_DL_LIBS})
  install(TARGETS hook LIBRARY DESTINATION memplan_cli/oneflow_hook)
endif()

"""What an input may ask of memplan. Each limit is far above real use; docs/reference/files.md lists them."""

MAX_FILE_BYTES = 2**31 - 1  # packed or unpacked; also protobuf's limit
MAX_ARCHIVED_BYTES = 2**30  # of the program in a torch.export archive
MAX_JSON_VALUES = 200_000_000
MAX_CSV_LINES = 20_000_000
MAX_CSV_COLUMNS = 16_384  # as in a spreadsheet
MAX_NESTING = 64  # of branches and loops, of calls, and of free-form data
MAX_RANK = 256
MAX_AMOUNT = 1e100  # of a cost or an effort, so that sums and products of them stay finite
MAX_INLINED_NODES = 2_000_000  # of an ONNX model, once its functions are expanded
MAX_INLINED_STEPS = 1_000_000  # operators and operands of a TFLite model, once its calls are expanded
MAX_EXPRESSION_LENGTH = 20_000  # characters of a symbolic size in a torch.export archive

from probe import answer, seen

AT_LOAD = seen()  # such handlers often load their weights as they are imported


def handle(data, context):
    return data and [answer(request, AT_LOAD) for request in data]

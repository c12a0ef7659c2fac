def model(a):
    return {"y": 2 * a}

package main

import (
	"database/sql"
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"

	pb "replica/gen/tailrace/v1"
)

// apply writes one LCR. The source's table S.T is the table "S.T".
func apply(tx *sql.Tx, lcr *pb.Lcr) error {
	switch kind := lcr.Kind.(type) {
	case *pb.Lcr_Table:
		return create(tx, kind.Table)
	case *pb.Lcr_Row:
		return change(tx, kind.Row)
	case *pb.Lcr_Notice:
		return heed(tx, kind.Notice)
	case *pb.Lcr_Ddl, *pb.Lcr_Commit:
		return nil
	}
	return errors.New("an LCR of an unknown kind")
}

func create(tx *sql.Tx, table *pb.TableDefinition) error {
	var parts, key []string
	for _, column := range table.Columns {
		parts = append(parts, quote(column.Name))
	}
	for _, column := range table.PrimaryKey {
		key = append(key, quote(column))
	}
	if key != nil {
		parts = append(parts, "PRIMARY KEY ("+strings.Join(key, ", ")+")")
	}
	statement := "CREATE TABLE " + quote(table.ObjectOwner, table.ObjectName) + " (" + strings.Join(parts, ", ") + ")"
	var exists bool
	err := tx.QueryRow(`SELECT count(*) FROM sqlite_schema WHERE sql = ?`, statement).Scan(&exists)
	if err != nil || exists {
		return err
	}
	if _, err := tx.Exec(statement); err != nil {
		return fmt.Errorf("this example does not follow a change of columns: %w", err)
	}
	return nil
}

func heed(tx *sql.Tx, notice *pb.Notice) error {
	table := quote(notice.ObjectOwner, notice.ObjectName)
	var exists bool
	const find = `SELECT count(*) FROM sqlite_schema WHERE name = ?`
	if err := tx.QueryRow(find, notice.ObjectOwner+"."+notice.ObjectName).Scan(&exists); err != nil {
		return err
	}
	statement, isKnown := map[pb.NoticeKind]string{
		pb.NoticeKind_NOTICE_KIND_TABLE_TRUNCATED: "DELETE FROM " + table,
		pb.NoticeKind_NOTICE_KIND_TABLE_DROPPED:   "DROP TABLE " + table,
		pb.NoticeKind_NOTICE_KIND_TABLE_RENAMED:   "ALTER TABLE " + table + " RENAME TO " + quote(notice.NewObjectOwner, notice.NewObjectName),
	}[notice.Kind]
	if !isKnown {
		return fmt.Errorf("changes are missing: %s", notice.Message)
	} else if !exists {
		return nil
	} else if notice.Kind == pb.NoticeKind_NOTICE_KIND_TABLE_RENAMED && notice.NewObjectName == "" {
		return fmt.Errorf("release 0.1.0 queued this rename, without the new name: %s", notice.Message)
	}
	_, err := tx.Exec(statement)
	return err
}

// change sets only the columns that the LCR has: an absent one is unchanged, and not NULL.
func change(tx *sql.Tx, row *pb.RowLcr) error {
	table := quote(row.ObjectOwner, row.ObjectName)
	newNames, newMarks, newValues, newErr := bind(row.NewValues)
	oldNames, oldMarks, oldValues, oldErr := bind(row.OldValues)
	if err := errors.Join(newErr, oldErr); err != nil {
		return err
	}
	where := " WHERE _rowid_ = (SELECT _rowid_ FROM " + table + " WHERE " + oldNames + " IS " + oldMarks + ")"
	switch row.CommandType {
	case pb.CommandType_COMMAND_TYPE_INSERT:
		return changeOneRow(tx, "INSERT INTO "+table+" "+newNames+" VALUES "+newMarks, newValues...)
	case pb.CommandType_COMMAND_TYPE_UPDATE:
		return changeOneRow(tx, "UPDATE "+table+" SET "+newNames+" = "+newMarks+where, append(newValues, oldValues...)...)
	case pb.CommandType_COMMAND_TYPE_DELETE:
		return changeOneRow(tx, "DELETE FROM "+table+where, oldValues...)
	}
	return fmt.Errorf("cannot apply %s", row.CommandType)
}

// bind gives ("a", "b"), (?, ?) and the values.
func bind(columns []*pb.Column) (string, string, []any, error) {
	var names, marks []string
	var values []any
	for _, column := range columns {
		value, err := valueOf(column)
		if err != nil {
			return "", "", nil, err
		}
		names = append(names, quote(column.Name))
		marks = append(marks, "?")
		values = append(values, value)
	}
	return "(" + strings.Join(names, ", ") + ")", "(" + strings.Join(marks, ", ") + ")", values, nil
}

func valueOf(column *pb.Column) (any, error) {
	switch value := column.Value.(type) {
	case *pb.Column_Null:
		return nil, nil
	case *pb.Column_Number:
		// Any other number stays text, and so exact.
		if integer, err := strconv.ParseInt(value.Number, 10, 64); err == nil {
			return integer, nil
		}
		return value.Number, nil
	case *pb.Column_Text:
		return value.Text, nil
	case *pb.Column_Raw:
		return append([]byte{}, value.Raw...), nil
	case *pb.Column_Timestamp:
		return value.Timestamp, nil
	case *pb.Column_ZonedTimestamp:
		return value.ZonedTimestamp, nil
	case *pb.Column_Interval:
		return value.Interval, nil
	case *pb.Column_Typed:
		return value.Typed.Text, nil
	case *pb.Column_Boolean:
		return value.Boolean, nil
	case *pb.Column_BinaryFloat:
		return float(float64(value.BinaryFloat)), nil
	case *pb.Column_BinaryDouble:
		return float(value.BinaryDouble), nil
	}
	return nil, fmt.Errorf("the value of %s is too large, undecodable or not in the log", column.Name)
}

// SQLite would store NaN as NULL.
func float(number float64) any {
	if math.IsNaN(number) {
		return "NaN"
	}
	return number
}

func changeOneRow(tx *sql.Tx, statement string, values ...any) error {
	result, err := tx.Exec(statement, values...)
	if err != nil {
		return err
	}
	if count, _ := result.RowsAffected(); count != 1 {
		return fmt.Errorf("%d rows were changed by %s", count, statement)
	}
	return nil
}

func quote(parts ...string) string {
	return `"` + strings.ReplaceAll(strings.Join(parts, "."), `"`, `""`) + `"`
}
